"""Each --tokenizer-type against megatron-core's tokenizer of that type."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from tokenizers import processors
from transformers import BertTokenizer

from data_pipeline.errors import UserError
from data_pipeline.tokenization.encoder import HARD_CASES
from data_pipeline_tests import tiny
from data_pipeline_tests.megatron_tools.oracle import NULL, expected, libraries, pair, preprocess, write
from data_pipeline_tests.tokenization import files

SPELLED = [f"a{tiny.EOD}b{tiny.EOD}", "<s>x </s> <A> 1 <B><A> y</s>", "[SEP] <extra_id_7> <SPECIAL_9>"]
DOCUMENTS = [*HARD_CASES, *SPELLED, ["One.", "", " Two."], [], *tiny.texts(200)]
ADDED = ["--tokenizer-special-tokens", "<A>", "<B>"]


@pytest.fixture(autouse=True)
def documents(in_its_folder):
    write("in.jsonl", DOCUMENTS)


def check(flags, theirs, eod):
    preprocess(*flags, "--append-eod")
    assert pair() == expected(DOCUMENTS, theirs.text_to_ids, eod)


@pytest.mark.parametrize("include", [True, False])
def test_hugging_face(include):
    tokenizer = tiny.byte_level()
    tokenizer.post_processor = processors.TemplateProcessing(
        f"<s> $A {tiny.EOD}", special_tokens=[("<s>", 1), (tiny.EOD, 0)]
    )
    tiny.save_tokenizer("framing", tokenizer)
    theirs = libraries.HuggingFaceTokenizer(
        "framing", additional_special_tokens=ADDED[1:], include_special_tokens=include
    )
    flags = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "framing", "--trust-remote-code", *ADDED]
    check(flags + ([] if include else ["--tokenizer-hf-no-include-special-tokens"]), theirs, 0)


def test_a_tokenizer_json_has_the_eos_of_its_folder():
    tiny.save_tokenizer("chat", tiny.byte_level())
    settings = Path("chat/tokenizer_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"eos_token": "<s>"}))
    flags = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "chat/tokenizer.json"]
    check(flags, libraries.HuggingFaceTokenizer("chat"), 1)


def test_work_is_not_reused_after_a_python_tokenizers_merges_change():
    Path("own").mkdir()
    Path("own/vocab.json").write_text(json.dumps({"<unk>": 0, "a@@": 1, "b": 2, "ab": 3}))
    Path("own/merges.txt").write_text("#version\na b</w>\n")
    Path("own/tokenizer_config.json").write_text('{"tokenizer_class": "CTRLTokenizer"}')
    flags = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "own"]
    write("raw/a.jsonl", ["ab"])
    write("raw/b.jsonl", [{}])
    with pytest.raises(UserError, match="no key"):
        preprocess(*flags, input="raw")
    os.remove("raw/b.jsonl")
    Path("own/merges.txt").write_text("#version\n")
    preprocess(*flags, input="raw")
    assert pair() == expected(["1 2"])


def test_gpt2_files(gpt2_flags):
    tokenizer = tiny.byte_level()
    # From its two files alone, a vocabulary has one special token.
    definition = json.loads(tokenizer.to_str())
    tiny.save_tokenizer("same", tokenizer.from_str(json.dumps(definition | {"added_tokens": []})))
    check(gpt2_flags + ADDED, libraries.HuggingFaceTokenizer("same", additional_special_tokens=ADDED[1:]), 0)


@pytest.mark.parametrize("kind", ["BertWordPieceLowerCase", "BertWordPieceCase"])
def test_bert(kind):
    lower = "Lower" in kind
    trained = files.word_pieces(lower)
    trained.save_model(".")
    BertTokenizer(trained.get_vocab(), do_lower_case=lower).save_pretrained("bert")
    added = [] if lower else [f"<extra_id_{n}>" for n in range(100)]
    theirs = libraries.HuggingFaceTokenizer("bert", additional_special_tokens=added, include_special_tokens=True)
    check(["--tokenizer-type", kind, "--vocab-file", "vocab.txt"], theirs, theirs.sep_id)


@pytest.mark.parametrize(
    ("kind", "style"),
    [("SentencePieceTokenizer", "unigram"), ("GPTSentencePieceTokenizer", "bpe"), ("Llama2Tokenizer", "llama")],
)
def test_sentencepiece(kind, style):
    files.save_sentencepiece(Path("a.model"), style)
    flags = ["--tokenizer-type", kind, "--tokenizer-model", "a.model"]
    check(flags, libraries.SentencePieceTokenizer("a.model"), 2)
    legacy = libraries.SentencePieceTokenizer("a.model", [*ADDED[1:], "</s>"], legacy=True)
    check([*flags, "--tokenizer-sentencepiece-legacy", *ADDED, "</s>"], legacy, 2)


def test_tiktoken():
    flags = ["--tokenizer-type", "TikTokenizer", "--tokenizer-model", files.save_rank_list(Path("ranks.json"))]
    check(flags, libraries.TikTokenTokenizer("ranks.json", vocab_size=1000 + len(files.ranks())), 2)
    special = ["<A>", "<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>"]
    flags += ["--tiktoken-pattern", "v1", "--tiktoken-num-special-tokens", 20, "--tokenizer-special-tokens", *special]
    check([*flags, "--vocab-size", 500], libraries.TikTokenTokenizer("ranks.json", special, 20, None, "v1", 500), 3)
    with pytest.raises(UserError, match="do not make 5,000"):
        preprocess(*flags, "--vocab-size", 5000)


@pytest.mark.parametrize(("size", "dtype"), [(65_499, np.uint16), (65_500, np.int32)])
def test_null_and_the_dtype(size, dtype):
    write("in.jsonl", texts := ["1 2 65498", "0"])
    preprocess("--tokenizer-type", "NullTokenizer", "--vocab-size", size, "--append-eod")
    assert pair() == expected(texts, eod=size - 1, dtype=dtype)
    preprocess(*NULL, "--append-eod", "--null-tokenizer-eod-id", 7)
    assert pair() == expected(texts, eod=7)


@pytest.mark.hub
def test_published_ids():
    write("in.jsonl", ["Hello world", "", ["One.", "", " Two."], "a<|endoftext|>b"])
    preprocess("--tokenizer-type", "GPT2BPETokenizer", "--append-eod")
    assert pair() == expected(["15496 995", "", ["3198 13", "4930 13"], "64 50256 65"], eod=50256)
    write("in.jsonl", ["Hello world", ""])
    preprocess("--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "google-t5/t5-small", "--append-eod")
    assert pair() == expected(["8774 296 1", "1"], eod=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("NullTokenizer", "needs --vocab-size"),
        ("NullTokenizer --vocab-size 9 --find-optimal-num-workers", "is not supported"),
        ("GPT2BPETokenizer --vocab-file in.jsonl", "needs --merge-file"),
        ("GPT2BPETokenizer --vocab-file in.jsonl --merge-file in.jsonl", "Cannot load a tokenizer from in.jsonl"),
        ("Llama2Tokenizer --tokenizer-model absent", "absent is not a file"),
        ("Llama2Tokenizer --tokenizer-model a.model --tokenizer-special-tokens x", "needs --tokenizer-sentencepiece"),
        ("Llama2Tokenizer --tokenizer-model a.model --no-tokenizer-sentencepiece-ignore-extra-whitespaces", "repeated"),
        ("Llama2Tokenizer --tokenizer-model a.model --tokenizer-metadata own.json", "only Megatron's own class"),
        ("HuggingFaceTokenizer --tokenizer-model . --trust-remote-code", "never run here"),
    ],
)
def test_what_cannot_be_honoured(flags, message):
    files.save_sentencepiece(Path("a.model"), "bpe")
    Path("own.json").write_text('{"library": "sentencepiece", "class_path": "mine.tokenizers"}')
    Path("tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}}')
    with pytest.raises(UserError, match=message):
        preprocess("--tokenizer-type", *flags.split())
    assert not os.path.exists("out")
