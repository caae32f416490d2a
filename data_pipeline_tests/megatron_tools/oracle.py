"""What Megatron's scripts write, by a plain loop over megatron-core's builder."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np

from data_pipeline.cli import megatron

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It misses its optional GPU libraries.
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
    from megatron.core.tokenizers.text import libraries

__all__ = ["IndexedDatasetBuilder", "libraries"]

NULL = ["--tokenizer-type", "NullTokenizer", "--vocab-size", "1000"]


def integers(text):
    return [int(word) for word in text.split()]


def expected(documents, tokenize=integers, eod=None, dtype=np.uint16):
    with tempfile.TemporaryDirectory() as folder:
        builder = IndexedDatasetBuilder(f"{folder}/x.bin", dtype)
        for document in documents:
            sequences = [
                ids for text in ([document] if isinstance(document, str) else document) if (ids := tokenize(text))
            ]
            if sequences and eod is not None:
                sequences[-1] = [*sequences[-1], eod]
            builder.add_document([number for ids in sequences for number in ids], list(map(len, sequences)))
        builder.finalize(f"{folder}/x.idx")
        return pair(f"{folder}/x")


def pair(prefix="out/x_text_document"):
    return [Path(f"{prefix}{suffix}").read_bytes() for suffix in (".bin", ".idx")]


def write(name, documents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(d if isinstance(d, dict) else {"text": d}) + "\n" for d in documents))


def numbered(count, start=0):
    return [f"{n % 1000} {n % 7} {n % 13}" for n in range(start, start + count)]


def preprocess(*flags, input="in.jsonl"):
    megatron.preprocess(["--input", input, "--output-prefix", "out/x", "--workers", "1", *map(str, flags)])
