"""Ragged arrays of text or ids, put together without `pa.array`, which imports pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of


def from_bytes(sequences: Sequence[bytes], dtype: DTypeLike = np.uint8) -> Ragged:
    values = np.frombuffer(b"".join(sequences), dtype)
    return Ragged(values, offsets_of(np.fromiter(map(len, sequences), np.int64, len(sequences))) // values.itemsize)


def to_strings(utf8: Ragged) -> list[str]:
    return utf8.to_arrow().view(pa.large_string()).to_pylist()


def gathered(source: Ragged, rows: np.ndarray) -> Ragged:
    indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])
    return Ragged.from_arrow(source.to_arrow().take(indices), source.values.dtype)


def sliced(source: Ragged, start: int, stop: int) -> Ragged:
    offsets = source.offsets[start : stop + 1]
    return Ragged(source.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def joined(parts: Sequence[Ragged]) -> Ragged:
    lengths = np.concatenate([part.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))


def runs(source: Ragged, size: int) -> list[Ragged]:
    """At least one run of consecutive sequences, each of at most `size` values or of one sequence."""
    return [sliced(source, run.start, run.stop) for run in greedy_runs(source.offsets, size)] or [source]
