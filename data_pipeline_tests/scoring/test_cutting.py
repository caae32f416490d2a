"""Windows hold the ids that the tokenizer gives for the whole text."""

import copy

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from benchmarks.retro import save_word_pieces
from data_pipeline.scoring import cutting
from data_pipeline.scoring.cutting import Cutter
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline_tests import tiny

SPECIAL = ["<s>", "</s>", "<unk>"]
TEXTS = [
    *tiny.texts(12, longest=300),
    PROBE_TEXT,
    "",
    "  starts with spaces,\n\n has   runs \t of them, e\u0301 a \u0301b 1 234567 it 's " * 9,
    " " * 700 + "words come late " * 20,
    "明天上午有小雨" * 60 + " then words " + "x" * 333 + " and more",
]


def trained(model, trainer, **parts):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = parts.pop("in_training", parts.get("pre_tokenizer"))
    tokenizer.train_from_iterator(tiny.texts(60), trainer(vocab_size=300, special_tokens=SPECIAL, show_progress=False))
    tokenizer.pre_tokenizer, tokenizer.normalizer = parts.get("pre_tokenizer"), parts.get("normalizer")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def unigram(_):
    def trainer(**options):
        return trainers.UnigramTrainer(unk_token="<unk>", **options)

    return trained(models.Unigram(), trainer, pre_tokenizer=pre_tokenizers.Metaspace())


def like_llama_2(_):
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return trained(models.BPE(), trainers.BpeTrainer, normalizer=marks, in_training=pre_tokenizers.Metaspace())


def word_pieces(folder):
    save_word_pieces(folder, 1000)
    return AutoTokenizer.from_pretrained(folder)


KINDS = {
    "word pieces": word_pieces,
    "byte-level": lambda folder: AutoTokenizer.from_pretrained(tiny.save_tokenizer(folder)),
    "unigram": unigram,
    "no words": like_llama_2,
    "tokens across words": lambda _: trained(models.BPE(), trainers.BpeTrainer),
    "in Python": lambda _: ByT5Tokenizer(),
}


def require_same_ids(tokenizer, window):
    cutter = Cutter(copy.deepcopy(tokenizer), window, whole=False)
    starts = {text.row: text.tokens.tolist() for text in cutter.windows(TEXTS)}
    expected = tokenizer(TEXTS, truncation=True, max_length=window)["input_ids"]
    assert starts == {row: ids for row, ids in enumerate(expected) if TEXTS[row]}

    windows, room = list(Cutter(copy.deepcopy(tokenizer), window, whole=True).windows(TEXTS)), window - cutter.special
    for row, ids in enumerate(tokenizer(TEXTS, add_special_tokens=False)["input_ids"]):
        own = [[id for id in text.tokens if id not in expected[TEXTS.index("")]] for text in windows if text.row == row]
        assert own == [ids[at : at + room] for at in range(0, len(ids), room)]


@pytest.mark.parametrize("kind", KINDS)
def test_stretches_give_the_ids_of_the_whole_text(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "_CHARACTERS_PER_TOKEN", 1)
    monkeypatch.setattr(cutting, "_CHARACTERS_AT_ONCE", 500)
    monkeypatch.setattr(cutting, "_WHOLE_STRETCH", 50)
    require_same_ids(KINDS[kind](tmp_path), 24)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-t5/t5-small"])
def test_real_tokenizers(name, monkeypatch):
    monkeypatch.setattr(cutting, "_CHARACTERS_PER_TOKEN", 1)
    monkeypatch.setattr(cutting, "_WHOLE_STRETCH", 50)
    require_same_ids(AutoTokenizer.from_pretrained(name), 24)


@pytest.mark.parametrize("kind", KINDS)
def test_text_that_spells_a_special_token_is_ordinary(kind, tmp_path):
    tokenizer = KINDS[kind](tmp_path)
    spelled = [name for name in (*SPECIAL[:2], *tokenizer.all_special_tokens[:4]) if "unk" not in name.lower()]
    special = set(tokenizer.convert_tokens_to_ids(spelled)) - {tokenizer.unk_token_id}
    cutter = Cutter(tokenizer, 500, whole=False)
    (text,) = cutter.windows(["struck " + " out".join(spelled)])
    assert special and np.isin(text.tokens, list(special)).sum() == cutter.special


@pytest.mark.parametrize("unit", ["some words ", "no-gaps,"])
def test_a_long_text_is_never_tokenized_at_once(unit, tmp_path, monkeypatch):
    starts, whole = (Cutter(word_pieces(tmp_path), 100, whole) for whole in (False, True))
    encode, lengths = Cutter._encode, []

    def counted(self, texts):
        lengths.extend(map(len, texts))
        return encode(self, texts)

    monkeypatch.setattr(Cutter, "_encode", counted)
    monkeypatch.setattr(cutting, "_LONGEST_STRETCH", 4000)
    assert len(list(starts.windows([unit * 3_000_000]))) == 1
    assert sum(lengths) <= (700 if " " in unit else 4000)
    windows = list(whole.windows([unit * 4000]))
    assert sum(len(text.tokens) - 2 for text in windows) == 4000 * len(word_pieces(tmp_path).tokenize(unit))
    assert max(lengths) <= 4001
