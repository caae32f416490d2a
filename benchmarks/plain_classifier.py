"""Classifies raw/texts.jsonl with `transformers` alone, in padded batches sorted by length, and writes peer.json.

    python -m benchmarks.plain_classifier MODEL LABEL [DTYPE BATCH_SIZE]

Without the last two, it tries some on a sample, and writes the fastest pair instead.
"""

import json
import sys
import timeit
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH_SIZES = {"cpu": (1, 2, 4, 8, 32), "cuda": (16, 64, 256, 1024)}[DEVICE]


def load(name: str, dtype: str) -> torch.nn.Module:
    return AutoModelForSequenceClassification.from_pretrained(name, dtype=getattr(torch, dtype)).to(DEVICE)


@torch.inference_mode()
def logits(model: torch.nn.Module, pad: int, ids: list[list[int]], size: int) -> torch.Tensor:
    found = []
    for at in range(0, len(ids), size):
        rows = [torch.tensor(row) for row in ids[at : at + size]]
        batch = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad).to(DEVICE)
        found.append(model(input_ids=batch, attention_mask=batch != pad).logits)
    return torch.cat(found).float().cpu()


def fastest(name: str, pad: int, ids: list[list[int]]) -> tuple[str, int]:
    """On texts of middling length that are neighbours in the sorted order, as a batch's are."""
    from data_pipeline.scoring.hardware import has_native_bf16

    sample, seconds = ids[len(ids) // 2 :][: max(BATCH_SIZES)], {}
    for dtype in ("float32", "bfloat16") if has_native_bf16(torch.device(DEVICE)) else ("float32",):
        run = partial(logits, load(name, dtype), pad)
        run(sample[:4], 2)
        seconds |= {(dtype, size): timeit.timeit(partial(run, sample, size), number=1) for size in BATCH_SIZES}
    return min(seconds, key=seconds.__getitem__)


def main(name: str, label: str, dtype: str = "", size: str = "") -> object:
    tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    texts = [json.loads(line)["text"] for line in Path("raw/texts.jsonl").read_text().splitlines()]
    ids = tokenizer(texts, truncation=True)["input_ids"]
    order = torch.tensor([len(row) for row in ids]).argsort()
    ids = [ids[row] for row in order.tolist()]
    if not dtype:
        return fastest(name, tokenizer.pad_token_id, ids)
    model = load(name, dtype)
    probabilities = logits(model, tokenizer.pad_token_id, ids, int(size)).softmax(1)
    return probabilities[order.argsort(), model.config.label2id[label]].tolist()


if __name__ == "__main__":
    Path("peer.json").write_text(json.dumps(main(*sys.argv[1:])))
