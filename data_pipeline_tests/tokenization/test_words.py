"""Encoding each distinct word once gives the ids of encoding whole texts."""

import functools

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from data_pipeline.store.pretrained import TOKENIZER_FILES, download
from data_pipeline.tokenization import encoder, words
from data_pipeline.tokenization.encoder import HARD_CASES, Encoder
from data_pipeline.tokenization.files import describe_any
from data_pipeline.tokenization.reference import load_reference
from data_pipeline_tests import tiny
from data_pipeline_tests.tokenization import files
from data_pipeline_tests.tokenization.files import encode, rows

BITS = [
    *"  \n\t'.,_-<>1",
    "the",
    "The",
    "s",
    "'ll",
    "é",
    "e\u0301",
    "中",
    "文",
    "一",
    "。",
    "я",
    "\u00a0",
    "\u00a8",
    "\x01",
    "\u2581",
]
TOKENS = [tiny.EOD, "<s>", "</s>", "<sep>", "[SEP]", "<eat>", "a, b"]
TEXTS = st.lists(st.lists(st.sampled_from(BITS + TOKENS) | st.characters(codec="utf-8")).map("".join), min_size=1)


def with_digits(prefix_space=False):
    tokenizer = tiny.byte_level()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(prefix_space)]
    )
    tokenizer.add_tokens([AddedToken("<eat>", lstrip=True, rstrip=True), "a, b!", "  "])
    return tokenizer


def with_prefix_space():
    return with_digits(True)


def unigram():
    tokenizer = Tokenizer(models.Unigram())
    steps = [normalizers.NFKC(), normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(steps), pre_tokenizers.Metaspace()
    special = ["<unk>", "</s>"]
    trainer = trainers.UnigramTrainer(vocab_size=400, special_tokens=special, unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator(tiny.texts(100), trainer)
    return tokenizer


def whole_texts():
    tokenizer = tiny.byte_level()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(use_regex=False)
    return tokenizer


def added_word():
    tokenizer = files.word_pieces()
    tokenizer.add_tokens(["new york"])
    return tokenizer


BUILDERS = {
    f.__name__: f for f in (with_digits, with_prefix_space, unigram, files.word_pieces, whole_texts, added_word)
}


@pytest.fixture(scope="module")
def spec_of(tmp_path_factory):
    @functools.cache
    def describe(kind, parse):
        file = tmp_path_factory.mktemp("tokenizer") / "file"
        if kind in BUILDERS:
            BUILDERS[kind]().save(str(file))
        else:
            files.save_sentencepiece(file, kind.removeprefix("sentencepiece "))
        return describe_any(file, name=kind, parse_special_tokens=parse)

    return describe


@pytest.fixture(autouse=True)
def always_cut(monkeypatch):
    monkeypatch.setattr(encoder, "WORTH_CUTTING", 0)
    monkeypatch.setattr(words, "REMEMBERED_WORDS", 50)


@pytest.mark.parametrize(
    ("kind", "parse"),
    [
        *((kind, parse) for kind in ("with_digits", "unigram", "word_pieces") for parse in (False, True)),
        ("sentencepiece llama", False),
        ("sentencepiece bpe", False),
        ("with_prefix_space", True),
    ],
)
def test_words_give_the_ids_of_whole_texts(spec_of, kind, parse):
    spec = spec_of(kind, parse)
    cut, reference = Encoder(spec, allow_fast=False)._words, load_reference(spec)

    @settings(max_examples=60)
    @given(TEXTS)
    def check(texts):
        utf8 = encoder.Ragged.from_arrow(pa.array(texts), "uint8")
        assert rows(cut.encode(utf8)) == rows(reference.encode(texts))

    check()


@pytest.mark.parametrize("kind", ["whole_texts", "added_word", "sentencepiece phrases", "sentencepiece unigram"])
def test_text_is_not_cut_where_words_depend_on_each_other(spec_of, kind):
    assert words.cuts_of(load_reference(spec_of(kind, False))) is None


@pytest.mark.hub
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_published_tokenizers_are_cut(name):
    spec = describe_any(download(name, TOKENIZER_FILES, "name"), name=name)
    own, texts = Encoder(spec, allow_fast=False), [*HARD_CASES, *tiny.texts(100, longest=300), " ".join(BITS + TOKENS)]
    assert own._words
    assert encode(own, texts) == rows(load_reference(spec).encode(texts))


def test_only_bert_is_cut_before_chinese_characters(spec_of):
    kinds = "word_pieces", "with_digits", "unigram", "sentencepiece bpe"
    assert [words.cuts_of(load_reference(spec_of(kind, False))).ideographs for kind in kinds] == [1, 0, 0, 0]


def test_an_added_chinese_word_is_not_cut(tmp_path):
    tokenizer = files.word_pieces()
    tokenizer.add_tokens([AddedToken("<语言>", normalized=False)])
    tokenizer.save(str(tmp_path / "file"))
    own = Encoder(describe_any(tmp_path / "file", name="file"))
    assert encode(own, ["说<语言>"]) == [tokenizer.encode("说<语言>", add_special_tokens=False).ids]


STRIPPING = [normalizers.Nmt(), normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]


@pytest.mark.parametrize(
    ("steps", "splitter", "text"),
    [
        (STRIPPING, pre_tokenizers.Metaspace(), "a \x85b"),
        (STRIPPING[1:], pre_tokenizers.ByteLevel(), "a \tb"),
        ([normalizers.NFC()], pre_tokenizers.BertPreTokenizer(), "a=\u0338b"),
        ([normalizers.BertNormalizer()], pre_tokenizers.ByteLevel(), "a中 "),
    ],
)
def test_a_normalizer_that_reaches_across_a_cut(tmp_path, steps, splitter, text):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(steps), splitter
    tokenizer.train_from_iterator([text, "x"], trainers.BpeTrainer(show_progress=False))
    tokenizer.save(str(tmp_path / "file"))
    own = Encoder(describe_any(tmp_path / "file", name="file"), allow_fast=False)
    assert encode(own, [text]) == [tokenizer.encode(text).ids]
