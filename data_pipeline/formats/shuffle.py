"""Puts sequences into a given order with bounded memory and only sequential reads and writes.

The output is cut into buckets that fit in memory. Sequences are first appended to their bucket's file, and then each
bucket is sorted on its own.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.formats.ragged import Ragged, offsets_of

BUCKET_BYTES = 64 << 20
SCHEMA = pa.schema([("position", pa.int64()), ("ids", pa.large_binary())])
# A sequence's position and offset.
BYTES_PER_ROW = 16


def reordered(
    pieces: Iterable[tuple[np.ndarray, Ragged]], lengths: np.ndarray, dtype: np.dtype, scratch: Path
) -> Iterator[Ragged]:
    """Yield the sequences by position. Each piece is (positions, sequences); `lengths` is indexed by position."""
    sizes = offsets_of(lengths.astype(np.int64) * dtype.itemsize + BYTES_PER_ROW)
    firsts = np.unique(np.searchsorted(sizes, np.arange(0, sizes[-1], BUCKET_BYTES), "right") - 1)
    del sizes
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        buckets = [Path(folder, str(number)) for number in range(len(firsts))]
        for run in _runs(pieces):
            edges = [*np.searchsorted(run["position"].to_numpy(), firsts), len(run)]
            for bucket, start, stop in zip(buckets, edges, edges[1:], strict=False):
                if stop > start:
                    with bucket.open("ab") as file:
                        file.write(run[start:stop].serialize())
        for bucket in buckets:
            with pa.OSFile(str(bucket)) as stream:
                messages = pa.ipc.MessageReader.open_stream(stream)
                run = _sorted([pa.ipc.read_record_batch(message, SCHEMA) for message in messages])
            bucket.unlink()
            yield Ragged.from_arrow(run["ids"], dtype)


def _runs(pieces: Iterable[tuple[np.ndarray, Ragged]]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for positions, sequences in pieces:
        held.append(pa.record_batch([positions, sequences.to_arrow()], schema=SCHEMA))
        size += held[-1].nbytes
        if size >= BUCKET_BYTES:
            yield _sorted(held)
            held, size = [], 0
    if held:
        yield _sorted(held)


def _sorted(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    joined = pa.concat_batches(batches)
    return joined.take(np.argsort(joined["position"].to_numpy()))
