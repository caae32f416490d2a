"""Many sequences of token ids as one flat array with offsets, and as an Arrow column that shares its memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each sequence starts, then where the last one ends. Always 64-bit."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def greedy_runs(offsets: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of sequences with at most so many values in all. A longer sequence is a run by itself."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + most, "right")) - 1)
        yield slice(start, start := stop)


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray
    """Sequence i is `values[offsets[i]:offsets[i + 1]]`. From 0 to `len(values)`."""

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]], dtype: DTypeLike) -> "Ragged":
        offsets = offsets_of(np.fromiter(map(len, sequences), np.int64, len(sequences)))
        return cls(np.fromiter(chain.from_iterable(sequences), dtype, offsets[-1]), offsets)

    @classmethod
    def from_arrow(cls, column: pa.Array | pa.ChunkedArray, dtype: DTypeLike) -> "Ragged":
        """From a binary or text column without nulls, whose bytes are taken as values of `dtype`."""
        column = column.cast(pa.large_binary())
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        _, offsets, data = column.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
        values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].view(dtype)
        return cls(values, (offsets - offsets[0]) // values.itemsize)

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets * self.values.itemsize), pa.py_buffer(self.values)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def sums(self) -> np.ndarray:
        """Each sequence's ids added up, modulo 2**32. No sequence may be empty."""
        return np.add.reduceat(self.values, self.offsets[:-1], dtype=np.uint32)
