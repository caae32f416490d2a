"""The published tokens, in their shuffled order, as `.npy` shards."""

from functools import partial
from pathlib import Path

import numpy as np

from data_pipeline.config.exports import NpyExport
from data_pipeline.formats import optimus
from data_pipeline.formats.megatron import open_index
from data_pipeline.formats.published import Dataset
from data_pipeline.stages.exports.parts import ExportPart
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.place import Place


def npy_parts(context: TextContext, dataset: Dataset, options: NpyExport) -> tuple[list[ExportPart], dict[str, bytes]]:
    """The shards, and the files that describe them."""
    dtype, prefix = optimus.checked_dtype(options.dtype, dataset.vocab_size), context.root / dataset.prefix
    index, parts, counts = open_index(prefix), [], []
    for shard, rows in enumerate(optimus.shard_bounds(index, options.shard_tokens)):
        lengths = index.lengths[rows]
        counts.append((len(lengths), tokens := int(lengths.sum(dtype=np.int64))))
        write = partial(_write, prefix.with_suffix(".bin"), int(index.starts[rows.start]), index.dtype, lengths, dtype)
        parts.append(ExportPart(optimus.file_names(context.name, shard), write, tokens // 4))
    tokenizer = {"name": dataset.settings["tokenizer"]["name"], "bos_id": dataset.bos_id, "eos_id": dataset.eod_id}
    config = {"dataset": context.name, "split": "train", "dtype": dtype.name, "tokenizer": tokenizer}
    return parts, {"index.json": optimus.index_json(context.name, counts, config)}


def _write(
    tokens: Place, start: int, stored: np.dtype, lengths: np.ndarray, dtype: np.dtype, paths: list[Path]
) -> tuple[int, int]:
    count = int(lengths.sum(dtype=np.int64))
    with tokens.open() as source, paths[0].open("wb") as ids, paths[1].open("wb") as sizes:
        source.seek(start)
        optimus.copy_tokens(source, stored, count, ids, dtype)
        np.save(sizes, lengths.astype(np.uint32))
    return len(lengths), count
