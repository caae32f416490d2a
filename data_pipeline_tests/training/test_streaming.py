import datasets
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from data_pipeline.errors import UserError
from data_pipeline.training import TextLoader, batch_fn, collate_fn, streaming
from data_pipeline_tests import tiny

TEXTS = tiny.texts(45, longest=20)
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


@pytest.fixture
def tokenizer(tiny_model, monkeypatch):
    """Adds no special token and has no pad token, like GPT-2's."""
    monkeypatch.setattr(streaming, "TASK_TEXTS", 4)
    return AutoTokenizer.from_pretrained(tiny_model)


def framing(**options):
    backend = tiny.byte_level()
    backend.post_processor = TemplateProcessing(f"<s> $A {tiny.EOD}", special_tokens=[("<s>", 1), (tiny.EOD, 0)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=tiny.EOD, pad_token="<pad>", **options)


def rows(batches):
    """Without their padding."""
    return [row[row != -100].tolist() for batch in batches for row in batch["labels"]]


@pytest.mark.parametrize("make", [framing, lambda: framing(padding_side="left", truncation_side="left"), ByT5Tokenizer])
def test_padded_batches_are_those_of_transformers(make):
    tokenizer = make()
    batches = list(TextLoader([{"text": text} for text in TEXTS], tokenizer, batch_size=8, max_length=32))
    expected = tokenizer(TEXTS, max_length=32, truncation=True, padding="max_length", return_tensors="pt")
    expected["labels"] = expected["input_ids"].masked_fill(expected["attention_mask"] == 0, -100)
    assert [len(batch["labels"]) for batch in batches] == [8] * 5 + [5]
    for key in ("input_ids", "attention_mask", "labels"):
        assert batches[0][key].dtype == torch.int64
        assert torch.equal(torch.cat([batch[key] for batch in batches]), expected[key])


def test_packed_rows_hold_every_token_once():
    tokenizer = framing()
    found = rows(TextLoader(TEXTS, tokenizer, batch_size=3, max_length=16, packed=True))
    assert {len(row) for row in found[:-1]} == {16}
    assert [token for row in found for token in row] == [token for ids in tokenizer(TEXTS).input_ids for token in ids]


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_and_workers_lose_and_repeat_nothing(tokenizer, tmp_path, workers):
    """Inside a worker, a streamed dataset would split itself once more, and a file would share its position."""
    streamed = datasets.Dataset.from_dict({"text": TEXTS}).to_iterable_dataset(num_shards=3)
    (tmp_path / "lines").write_text("\n".join(TEXTS))
    with (tmp_path / "lines").open() as file:
        for rank, records in enumerate([streamed, (line.strip() for line in file)]):
            options = {"batch_size": 5, "max_length": 200, "rank": rank, "world_size": 2, "num_workers": workers}
            assert rows(TextLoader(records, tokenizer, **options)) == tokenizer(TEXTS[rank::2]).input_ids
    with pytest.raises(UserError, match="split by node already"):
        TextLoader(split_dataset_by_node(streamed, 1, 2), tokenizer, **options)
    del streamed._distributed
    with pytest.raises(UserError, match="no telling whether"):
        TextLoader(streamed, tokenizer, **options)


def test_unusual_texts(tokenizer):
    records = [{"body": text} for text in ("", None, f"a{tiny.EOD}b", "lone \ud800")]
    found = rows(TextLoader(records, tokenizer, batch_size=9, max_length=50, text_field="body"))
    assert tokenizer.batch_decode(found) == [f"a{tiny.EOD}b", "lone \ufffd"] and tokenizer.eos_token_id not in found[0]


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (["a", {"body": "b"}], "Record 1 has no 'text', only body"),
        ([{"text": 7}], "record 0 is of type int"),
        ("texts.jsonl", "iterable of records"),
        ({"train": []}, "one split of a dataset"),
    ],
)
def test_bad_records(tokenizer, records, cause):
    with pytest.raises(UserError, match=cause):
        list(TextLoader(records, tokenizer, batch_size=2, max_length=8))


def test_collation_keeps_large_ids_and_the_last_batch():
    examples = [{"input_ids": [2**24 + 1, n], "attention_mask": torch.ones(2), "url": ""} for n in range(3)]
    first, last = batch_fn(iter(examples), 2)
    assert first["input_ids"].tolist() == [[2**24 + 1, 0], [2**24 + 1, 1]] and last["input_ids"].shape == (1, 2)
    assert {key: value.dtype for key, value in last.items()} == dict.fromkeys(
        ("input_ids", "attention_mask"), torch.long
    )
    with pytest.raises(UserError, match="one length"):
        collate_fn([examples[0], {"input_ids": [1], "attention_mask": [1]}])
