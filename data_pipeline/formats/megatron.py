"""Megatron's indexed dataset: `<prefix>.bin` holds the sequences back to back, and `<prefix>.idx` says where.

The index is little-endian: a header, then int32 lengths, int64 starts in bytes, and int64 document boundaries.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from data_pipeline.formats.ragged import Ragged, offsets_of

MAGIC = b"MMIDIDX\x00\x00"
VERSION = 1
# Magic, version, dtype code, sequences, documents + 1.
HEADER = struct.Struct("<9sQBQQ")
DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float64", 7: "float32", 8: "uint16"}
READ_BYTES = 1 << 24


@dataclass(frozen=True)
class Index:
    dtype: np.dtype
    lengths: np.ndarray
    """Of each sequence, in tokens."""
    documents: np.ndarray
    """Document i owns the sequences from `documents[i]` up to `documents[i + 1]`."""

    @property
    def bin_size(self) -> int:
        return int(self.lengths.sum(dtype=np.int64)) * self.dtype.itemsize


def write_index(stream: BinaryIO, index: Index) -> None:
    code = next(code for code, name in DTYPES.items() if name == index.dtype.name)
    stream.write(HEADER.pack(MAGIC, VERSION, code, len(index.lengths), len(index.documents)))
    stream.write(index.lengths.astype("<i4").data)
    stream.write((offsets_of(index.lengths)[:-1] * index.dtype.itemsize).astype("<i8", copy=False).data)
    stream.write(index.documents.astype("<i8", copy=False).data)


def parse_index(content: bytes) -> Index:
    """Raises ValueError, with the cause, unless `content` is a whole and consistent index."""
    if len(content) < HEADER.size or not content.startswith(MAGIC):
        raise ValueError("it is not a Megatron index")
    _, version, code, sequences, boundaries = HEADER.unpack_from(content)
    if version != VERSION or code not in DTYPES:
        raise ValueError(f"its version ({version}) or dtype code ({code}) is unknown")
    size = HEADER.size + 12 * sequences + 8 * boundaries
    # A multimodal index ends with one more byte for each sequence.
    if len(content) not in (size, size + sequences):
        raise ValueError(f"it has {len(content):,} bytes, and its header calls for {size:,}")
    dtype = np.dtype(DTYPES[code])
    lengths = np.frombuffer(content, "<i4", sequences, HEADER.size)
    starts = np.frombuffer(content, "<i8", sequences, HEADER.size + 4 * sequences)
    documents = np.frombuffer(content, "<i8", boundaries, HEADER.size + 12 * sequences)
    if (lengths < 0).any() or not np.array_equal(starts, offsets_of(lengths)[:-1] * dtype.itemsize):
        raise ValueError("its sequences do not follow one another")
    if not boundaries or documents[0] != 0 or documents[-1] != sequences or (np.diff(documents) < 0).any():
        raise ValueError("its documents do not cover its sequences")
    return Index(dtype, lengths, documents)


def read_sequences(stream: BinaryIO, index: Index) -> Iterator[Ragged]:
    """Every sequence of a `.bin`, in runs of bounded size."""
    offsets = offsets_of(index.lengths)
    start = 0
    while start < len(index.lengths):
        reach = offsets[start] + READ_BYTES // index.dtype.itemsize
        stop = max(start + 1, int(np.searchsorted(offsets, reach, "right")) - 1)
        content = stream.read(int(offsets[stop] - offsets[start]) * index.dtype.itemsize)
        yield Ragged(np.frombuffer(content, index.dtype), offsets[start : stop + 1] - offsets[start])
        start = stop
