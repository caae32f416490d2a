import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer, PunktTokenizer

from data_pipeline.errors import UserError
from data_pipeline.megatron_tools import sentences
from data_pipeline_tests import tiny
from data_pipeline_tests.megatron_tools.oracle import NULL, expected, numbered, pair, preprocess, write

pytestmark = pytest.mark.usefixtures("small_parts")

TEXT = st.lists(st.integers(0, 999).map(str), max_size=40).map(" ".join)


@settings(max_examples=40)
@given(st.lists(TEXT | st.lists(TEXT, max_size=3), max_size=40), st.integers(1, 9), st.booleans(), st.booleans())
def test_bytes_are_megatrons(documents, partitions, sequential, eod):
    documents.append("5")
    write("in.jsonl", documents)
    switches = ["--keep-sequential-samples"] * sequential + ["--append-eod"] * eod
    preprocess(*NULL, "--partitions", partitions, *switches)
    dealt = documents if sequential else [own for hand in range(partitions) for own in documents[hand::partitions]]
    assert pair() == expected(dealt, eod=999 if eod else None)
    assert sorted(os.listdir()) == ["in.jsonl", "out"]
    assert sorted(os.listdir("out")) == ["x_text_document.bin", "x_text_document.idx"]


def test_more_partitions_than_documents_cost_nothing():
    write("in.jsonl", numbered(3))
    preprocess(*NULL, "--partitions", 10**9)
    assert pair() == expected(numbered(3))


def test_each_key_gets_a_pair(capsys):
    write("in.jsonl", [{"a": "1 2", 'b "c"': ["3", "4"], "d": {"e": "5"}}, {"a": None, 'b "c"': [], "d": {"e": "6"}}])
    preprocess("--json-keys", "a", 'b "c"', "d.e", *NULL)
    assert pair("out/x_a_document") == expected(["1 2", ""])
    assert pair('out/x_b "c"_document') == expected([["3", "4"], []])
    assert pair("out/x_d.e_document") == expected(["5", "6"])
    assert "out/x_a_document.bin and .idx: 2 documents, 1 sequence, 2 tokens" in capsys.readouterr().out


def test_every_format_in_the_order_of_its_name(capsys):
    write("raw/a.jsonl", numbered(200))
    Path("raw/b.jsonl.gz").write_bytes(gzip.compress(b'\xef\xbb\xbf{"text": "1"}\r\n\r\n{"text": ["2"], "x": NaN}'))
    Path("raw/c.json").write_text(json.dumps([{"text": "3"}, {"text": ["4", "5"]}], indent=2))
    pa.parquet.write_table(pa.table({"id": [1, 2, 3], "text": [["6", None, "7"], None, ["8"]]}), "raw/d.parquet")
    pa.feather.write_feather(pa.table({"text": ["9", None]}), "raw/e.arrow")
    Path("raw/f.csv").write_text("id;text\n1;10 11\n")
    Path("raw/g.txt").write_text("12\n13\n")
    write("raw/h.txt", ["14", "15"])
    Path("raw/notes.pdf").touch()
    preprocess(*NULL, input="raw")
    rest = ["1", "2", "3", ["4", "5"], ["6", "7"], [], "8", "9", "", "10 11", "12 13", "14", "15"]
    assert pair() == expected(numbered(200) + rest)
    assert "skipped notes.pdf" in capsys.readouterr().err
    preprocess(*NULL, "--read", "document_per=line", input="raw/[eg].*")
    assert pair() == expected(["9", "", "12", "13"])


def test_every_exclude_counts():
    for number, name in enumerate(["test", "train", "valid"]):
        write(f"raw/{name}.jsonl", [str(number)])
    preprocess(*NULL, "--read", "exclude=test*", "exclude=valid*", input="raw")
    assert pair() == expected(["1"])


def test_a_file_of_any_name_is_json_lines():
    write("corpus.00", ["1"])
    preprocess(*NULL, input="corpus.00")
    assert pair() == expected(["1"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "1', "broken JSON"),
        (b'{"body": "1", "id": 3}', "it has no key 'text'; its keys are body, id"),
        (b'{"text": [1]}', "'text' holds a number"),
        (b'{"text": "\xe9"}', "invalid bytes .* set --read encoding="),
        (b'{"text": ["1", "x"]}', "the NullTokenizer takes integers"),
        (b'{"text": "65536"}', "an id is not from 0 to 65,535"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_replaced(line, cause):
    write("raw/a.jsonl", numbered(10))
    preprocess(*NULL, input="raw")
    Path("raw/b.jsonl").write_bytes(b'{"text": "1 2 3"}\n\n' * 150 + line + b'\n{"text": "4"}\n')
    with pytest.raises(UserError, match=f"^b.jsonl, line 301: {cause}"):
        preprocess(*NULL, input="raw")
    assert pair() == expected(numbered(10))


def test_no_key_is_published_before_all_are():
    write("in.jsonl", [{"a": "1", "b": "2"}, {"a": "3"}])
    with pytest.raises(UserError, match="line 2: it has no key 'b'"):
        preprocess(*NULL, "--json-keys", "a", "b")
    assert os.listdir("out") == [".x_a_document.work"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([["1"], ["2", b"\xff"]], pa.list_(pa.binary())), "in.parquet, record 2: invalid UTF-8"),
        (pa.array([1]), "holds int64, not text; set --json-keys"),
        (pa.array([""]), "gives no tokens"),
    ],
)
def test_tables_that_are_refused(column, message):
    pa.parquet.write_table(pa.table({"text": column}), "in.parquet")
    with pytest.raises(UserError, match=message):
        preprocess(*NULL, input="in.parquet")


@pytest.mark.usefixtures("punkt")
def test_sentences(gpt2_flags, monkeypatch):
    monkeypatch.setattr(sentences, "STRETCH", 300)
    texts = ["", "Ask Dr. Zed now.  He left.\n\nThen what?", *tiny.texts(30)]
    write("in.jsonl", [*texts, ["One. Two.", "Three."]])
    split, tokenizer = PunktTokenizer("python").tokenize, tiny.byte_level()
    flags = [*gpt2_flags, "--split-sentences", "--lang", "python", "--append-eod"]

    def written(documents):
        return expected(documents, lambda text: tokenizer.encode(text).ids, eod=0)

    preprocess(*flags)
    documents = [[own for at in range(0, len(text), 300) for own in split(text[at : at + 300])] for text in texts]
    assert pair("out/x_text_sentence") == written([*documents, ["One.", "Two.", "Three."]])
    write("in.jsonl", texts[1:2])
    preprocess(*flags, "--keep-newlines")
    assert pair("out/x_text_sentence") == written([["Ask Dr. Zed now.  ", "He left.\n\n", "Then what?"]])
    with pytest.raises(UserError, match="downloader punkt_tab"):
        preprocess(*gpt2_flags, "--split-sentences")


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*'  \n..?")1A\xa0', "Dr", "st", "Louis", "end", "The", ". ", ". ", "e.g"])).map("".join)
)
def test_sentences_end_where_punkt_ends_them(text):
    model = PunktParameters()
    model.abbrev_types, model.collocations = {"dr", "e.g"}, {("st", "louis")}
    split = sentences.splitter_of(sentences.Punkt(["dr", "e.g"], [("st", "louis")], [], {}, keep_newlines=False))
    text += " Dr. Louis of St. Louis met A. Louis. The end."
    assert split(text) == PunktSentenceTokenizer(model).tokenize(text)


@pytest.mark.usefixtures("punkt")
@pytest.mark.parametrize("filler", ["\n", '{"text": ""}\n', '{"text": []}\n'])
def test_batches_without_any_text(gpt2_flags, filler):
    Path("in.jsonl").write_text(filler * 20 + '{"text": "One."}\n')
    preprocess(*gpt2_flags, "--split-sentences", "--lang", "python", "--append-eod", "--partitions", "2")
    documents, tokenizer = [*[""] * (20 if filler.strip() else 0), "One."], tiny.byte_level()
    dealt = documents[::2] + documents[1::2]
    assert pair("out/x_text_sentence") == expected(dealt, lambda text: tokenizer.encode(text).ids, eod=0)


def test_object_storage(s3_bucket):
    import fsspec

    from data_pipeline.cli import megatron

    store, root = fsspec.url_to_fs(s3_bucket)
    store.pipe(f"{root}/in.jsonl", b'{"text": "1 2"}\n')
    megatron.preprocess(["--input", f"{s3_bucket}/in.jsonl", "--output-prefix", f"{s3_bucket}/out/x", *NULL])
    megatron.merge(["--input", f"{s3_bucket}/out", "--output-prefix", "merged"])
    assert pair("merged") == expected(["1 2"])
    assert len(store.find(f"{root}/out")) == 2
