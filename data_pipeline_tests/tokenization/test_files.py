"""SentencePiece and tiktoken files, against their own libraries."""

import base64
import json

import gigatoken
import pyarrow as pa
import pytest
import sentencepiece
import tiktoken
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from data_pipeline.errors import UserError
from data_pipeline.stages.trace import trace_document
from data_pipeline.tokenization import fast
from data_pipeline.tokenization.encoder import HARD_CASES, Encoder
from data_pipeline.tokenization.encodings import PATTERNS, PUBLISHED, SCHEMES
from data_pipeline.tokenization.files import describe_any
from data_pipeline.tokenization.reference import decode
from data_pipeline_tests import tiny
from data_pipeline_tests.tokenization import files
from data_pipeline_tests.tokenization.files import encode

TEXTS = [*HARD_CASES, "a </s> b<s> <|end|>", *tiny.texts(300, longest=200)]
SPECIAL = {"<|end|>": 700, "<|begin_of_text|>": 702}


@pytest.mark.parametrize("style", files.SENTENCEPIECE_STYLES)
def test_sentencepiece(tmp_path, style):
    file = files.save_sentencepiece(tmp_path / "tokenizer.model", style)
    spec, library = describe_any(file, name="it"), sentencepiece.SentencePieceProcessor(str(file))
    assert (spec.vocab_size, spec.bos, spec.template_bos, spec.eod) == (600, 1, None, 2)
    assert encode(Encoder(spec), TEXTS) == library.encode(TEXTS)
    assert decode(spec, [1, *library.encode("the end"), 2]) == "<s>the end</s>"
    parsing = Encoder(describe_any(file, name="it", parse_special_tokens=True))
    assert encode(parsing, ["the</s>end</s>"]) == [[*library.encode("the"), 2, *library.encode("end")]]


@pytest.mark.parametrize("pattern", [*PATTERNS, r"\S+|\s+"])
def test_rank_lines(tmp_path, pattern):
    file = files.save_rank_lines(tmp_path / "tokenizer.model")
    spec = describe_any(file, name="it", pattern=pattern, special_tokens=SPECIAL, eod="<|end|>")
    library = tiktoken.Encoding(
        "", pat_str=PATTERNS.get(pattern, pattern), mergeable_ranks=files.ranks(), special_tokens=SPECIAL
    )
    encoder = Encoder(spec)
    assert (spec.vocab_size, spec.bos, spec.eod) == (703, 702, 700)
    assert encoder.engine == ("gigatoken" if pattern in SCHEMES else "tiktoken")
    assert encode(encoder, TEXTS) == library.encode_ordinary_batch(TEXTS)
    assert decode(spec, [*library.encode("né"), 700]) == "né<|end|>"

    @settings(max_examples=40)
    @given(st.lists(st.text(max_size=40) | st.text(" \n\r'sStheT1/.", max_size=30), min_size=1, max_size=5))
    def check(texts):
        assert encode(encoder, texts) == [library.encode_ordinary(text) for text in texts]

    check()


@pytest.mark.parametrize("name", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"])
def test_openai_encodings_are_described_as_tiktoken_does(monkeypatch, name):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: expected_hash)
    theirs = getattr(openai_public, name)()
    pattern, special = PUBLISHED[theirs["mergeable_ranks"]]
    assert special == theirs["special_tokens"]
    assert PATTERNS[pattern].replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)|", "'(?i:[sdmt]|ll|ve|re)|") == theirs["pat_str"]


@pytest.mark.hub
def test_an_openai_file_is_known_by_its_content(tmp_path):
    vocabulary = gigatoken.Tokenizer(hf_hub_download("openai-community/gpt2", "tokenizer.json")).vocab
    lines = [b"%s %d\r\n" % (base64.b64encode(vocabulary[rank]), rank) for rank in range(50_256)]
    (tmp_path / "renamed").write_bytes(b"\xef\xbb\xbf" + b"".join(lines) + b"\r\n")
    spec = describe_any(tmp_path / "renamed", name="it")
    assert (spec.eod, encode(Encoder(spec), ["Hello world"])) == (50_256, [[15_496, 995]])


def test_ranks_that_no_merge_makes_are_left_to_tiktoken(tmp_path, capfd):
    file = files.save_rank_lines(tmp_path / "a.tiktoken")
    file.write_bytes(file.read_bytes() + base64.b64encode(b"zqxj") + b" 650\n")
    encoder = Encoder(describe_any(file, name="it", pattern="llama3", special_tokens=SPECIAL))
    assert (encoder.engine, encode(encoder, ["zqxj"]), capfd.readouterr().err) == ("tiktoken", [[650]], "")


def test_gigatoken_is_loaded_anew_when_memory_grows(tmp_path, monkeypatch):
    encoder = Encoder(describe_any(files.save_rank_list(tmp_path / "ranks.json"), name="it"))
    before, loaded = encode(encoder, TEXTS), encoder._fast._encode
    monkeypatch.setattr(fast, "_memory", lambda: 1 << 50)
    assert encode(encoder, TEXTS) == before
    assert encoder._fast._encode is not loaded


@pytest.mark.parametrize(
    ("save", "damage", "settings", "message"),
    [
        (files.save_rank_lines, bytes, {}, "Set tokenizer.pattern"),
        (files.save_rank_lines, bytes, {"pattern": "cl100", "special_tokens": SPECIAL}, "does not match all text"),
        (files.save_rank_lines, bytes, {"pattern": "(", "special_tokens": SPECIAL}, "not a regular expression"),
        (files.save_rank_lines, bytes, {"pattern": "v1", "special_tokens": {"</s>": 5}}, "belongs to two"),
        (files.save_rank_lines, lambda data: data[7:], {"pattern": "v1", "special_tokens": SPECIAL}, "256 bytes"),
        (files.save_rank_lines, lambda data: data[:30], {}, "line 5 is not a token"),
        (files.save_rank_list, lambda data: data[:500], {}, "not Megatron's JSON list"),
        (files.save_rank_list, lambda data: json.dumps(json.loads(data)[1:]).encode(), {}, "do not count up"),
        (files.save_rank_list, bytes, {"eod": "<end>"}, "is not a token"),
        (files.save_sentencepiece, lambda data: data[:505], {}, "cut short"),
        (files.save_sentencepiece, bytes, {"pattern": "v1"}, "only for tiktoken"),
    ],
)
def test_what_is_refused(tmp_path, save, damage, settings, message):
    file = save(tmp_path / "file")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=message):
        describe_any(file, name="it", **settings)


def test_the_pipeline_takes_each_kind_and_decodes_it(unscored, tmp_path):
    text = "Lists are mutable </s> sequences."
    unscored.write("a.jsonl", [text])
    model = files.save_sentencepiece(tmp_path / "a.model")
    lines = {"name": str(files.save_rank_lines(tmp_path / "a.tiktoken")), "special_tokens": {"</s>": 800}}

    def by_ranks(pattern):
        encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=files.ranks(), special_tokens={})
        return encoding.encode_ordinary(text)

    for tokenizer, ids in [
        ({"name": str(model)}, [*sentencepiece.SentencePieceProcessor(str(model)).encode(text), 2]),
        ({"name": str(files.save_rank_list(tmp_path / "a.json"))}, [*(n + 1000 for n in by_ranks(PATTERNS["v2"])), 2]),
        (lines | {"pattern": "llama3"}, [*by_ranks(PATTERNS["llama3"]), 800]),
        (lines | {"pattern": "(?s)."}, [*text.encode(), 800]),
    ]:
        unscored.configure(tokenizer=tokenizer)
        unscored.build()
        build = unscored.look()
        assert unscored.sequences() == [ids]
        assert trace_document(build, build.published(), 0).text == f"{text}</s>"


def test_a_text_that_overflows_tiktoken_is_named(tmp_path):
    spec = describe_any(files.save_rank_list(tmp_path / "a.json"), name="it", pattern="v1")
    with pytest.raises(UserError, match="cannot split the text that starts with 'Title  "):
        Encoder(spec).encode(pa.array(["Title" + " " * 2_000_000 + "b"]))
