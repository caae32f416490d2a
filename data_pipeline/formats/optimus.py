"""Token shards as Optimus-DL reads them: ids and lengths in two `.npy` files for each, and `index.json` for all."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import READ_BYTES, Index


def checked_dtype(wanted: str, vocab_size: int) -> np.dtype:
    fits = vocab_size - 1 <= np.iinfo("uint16" if wanted == "auto" else wanted).max
    if wanted == "auto":
        return np.dtype("uint16" if fits else "uint32")
    if not fits:
        raise UserError(f"exports.npy.dtype: {wanted} cannot hold the tokenizer's largest id, {vocab_size - 1:,}")
    return np.dtype(wanted)


def shard_bounds(index: Index, tokens: int) -> Iterator[slice]:
    """Runs of sequences of at most so many tokens. A longer sequence is a run by itself."""
    start, count = 0, len(index.starts)
    while start < count:
        reach = index.first_token(start) + tokens
        stop = count if index.tokens <= reach else max(start + 1, index.sequence_at(reach))
        yield slice(start, start := stop)


def file_names(name: str, shard: int) -> tuple[str, str]:
    return f"{name}_{shard:010d}.npy", f"{name}_{shard:010d}_lens.npy"


def copy_tokens(source: BinaryIO, stored: np.dtype, count: int, target: BinaryIO, dtype: np.dtype) -> None:
    """The next `count` ids of a `.bin`, as a `.npy` file."""
    np.lib.format.write_array_header_1_0(target, {"descr": dtype.str, "fortran_order": False, "shape": (count,)})
    step = READ_BYTES // stored.itemsize
    for done in range(0, count, step):
        size = min(step, count - done)
        target.write(np.frombuffer(source.read(size * stored.itemsize), stored, size).astype(dtype).data)


def index_json(name: str, shards: list[tuple[int, int]], config: dict[str, Any]) -> bytes:
    """`shards` has each one's documents and tokens."""
    files = [
        dict(zip(("file", "lens_file"), file_names(name, shard), strict=True))
        | {"num_tokens": tokens, "num_docs": documents, "shard_idx": shard}
        for shard, (documents, tokens) in enumerate(shards)
    ]
    content = {"files": files, "total_tokens": sum(tokens for _, tokens in shards), "config": config}
    return json.dumps(content, indent=2).encode() + b"\n"
