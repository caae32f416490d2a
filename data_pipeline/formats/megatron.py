"""Megatron's indexed dataset: `<prefix>.bin` holds the sequences back to back, and `<prefix>.idx` says where.

The index is little-endian: a header, then int32 lengths, int64 starts in bytes, int64 document boundaries and, in a
multimodal dataset, int8 modes. Nothing here holds a whole index on the heap.
"""

import mmap
import shutil
import struct
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from data_pipeline.errors import DamagedFile
from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.store.place import Place

MAGIC = b"MMIDIDX\x00\x00"
VERSION = 1
# Magic, version, dtype code, sequences, documents + 1.
HEADER = struct.Struct("<9sQBQQ")
DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float64", 7: "float32", 8: "uint16"}
READ_BYTES = 1 << 24
BLOCK_ROWS = 1 << 20


@dataclass(frozen=True)
class Index:
    dtype: np.dtype
    lengths: np.ndarray
    """The length of each sequence, in tokens."""
    starts: np.ndarray
    """The start of each sequence, in bytes."""
    documents: np.ndarray
    """Document i owns the sequences from `documents[i]` up to `documents[i + 1]`."""
    modes: np.ndarray | None

    @property
    def tokens(self) -> int:
        return self.first_token(-1) + int(self.lengths[-1]) if len(self.lengths) else 0

    @property
    def bin_size(self) -> int:
        return self.tokens * self.dtype.itemsize

    def first_token(self, sequence: int) -> int:
        return int(self.starts[sequence]) // self.dtype.itemsize

    def sequence_at(self, token: int) -> int:
        """The last one that starts at or before this token."""
        # Not NumPy's search, which would copy an array that is not aligned in its file.
        return bisect_right(self.starts, token * self.dtype.itemsize) - 1


class IndexWriter(ExitStack):
    """Takes an index piece by piece. Its sections wait in nameless files in `scratch`, until `write` joins them."""

    def __init__(self, dtype: DTypeLike, scratch: Path) -> None:
        super().__init__()
        self._dtype = np.dtype(dtype)
        self._sections = [self.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in range(4)]  # noqa: SIM115
        self.sequences = self.documents = self.tokens = 0

    def add(self, lengths: np.ndarray, ends: np.ndarray | None = None, modes: np.ndarray | None = None) -> None:
        """`ends` has, for each document that ends here, how many of these sequences lie before its end.

        By default each sequence is a document.
        """
        offsets = offsets_of(lengths)
        ends = np.arange(1, len(lengths) + 1) if ends is None else ends.astype(np.int64)
        parts = (
            lengths.astype("<i4"),
            ((self.tokens + offsets[:-1]) * self._dtype.itemsize).astype("<i8", copy=False),
            (self.sequences + ends).astype("<i8", copy=False),
            np.asarray([] if modes is None else modes, np.int8),
        )
        for section, part in zip(self._sections, parts, strict=True):
            section.write(part.tobytes())
        self.sequences += len(lengths)
        self.documents += len(ends)
        self.tokens += int(offsets[-1])

    def write(self, stream: BinaryIO) -> None:
        code = next(code for code, name in DTYPES.items() if name == self._dtype.name)
        header = HEADER.pack(MAGIC, VERSION, code, self.sequences, self.documents + 1)
        for opening, section in zip((header, b"", bytes(8), b""), self._sections, strict=True):
            stream.write(opening)
            section.seek(0)
            shutil.copyfileobj(section, stream)


def parse_index(content: bytes | mmap.mmap) -> Index:
    """Views of `content`. Raises ValueError, with the cause, unless it is a whole and consistent index."""
    if len(content) < HEADER.size or content[: len(MAGIC)] != MAGIC:
        raise ValueError("it is not a Megatron index")
    _, version, code, sequences, boundaries = HEADER.unpack_from(content)
    if version != VERSION or code not in DTYPES:
        raise ValueError(f"its version ({version}) or dtype code ({code}) is unknown")
    size = HEADER.size + 12 * sequences + 8 * boundaries
    if len(content) not in (size, size + sequences):
        raise ValueError(f"it has {len(content):,} bytes, and its header calls for {size:,}")
    dtype = np.dtype(DTYPES[code])
    lengths = np.frombuffer(content, "<i4", sequences, HEADER.size)
    starts = np.frombuffer(content, "<i8", sequences, HEADER.size + 4 * sequences)
    documents = np.frombuffer(content, "<i8", boundaries, HEADER.size + 12 * sequences)
    end = 0
    for at in range(0, sequences, BLOCK_ROWS):
        block_lengths = lengths[at : at + BLOCK_ROWS]
        offsets = end + offsets_of(block_lengths) * dtype.itemsize
        if block_lengths.min() < 0 or not np.array_equal(starts[at : at + BLOCK_ROWS], offsets[:-1]):
            raise ValueError("its sequences do not follow one another")
        end = offsets[-1]
    ascending = all(
        (np.diff(documents[at : at + BLOCK_ROWS + 1]) >= 0).all() for at in range(0, boundaries, BLOCK_ROWS)
    )
    if not boundaries or documents[0] != 0 or documents[-1] != sequences or not ascending:
        raise ValueError("its documents do not cover its sequences")
    modes = np.frombuffer(content, np.int8, sequences, size) if len(content) > size else None
    return Index(dtype, lengths, starts, documents, modes)


def open_index(prefix: Place, *, copy: Place | None = None) -> Index:
    """The index of any Megatron dataset, checked against the size of its `.bin`. `copy` is read in place of `.idx`."""
    idx, tokens = prefix.with_suffix(".idx"), prefix.with_suffix(".bin")
    content, size = (copy or idx).mapped(), tokens.size()
    if content is None or size is None:
        raise DamagedFile(f"{idx if content is None else tokens} is missing")
    try:
        index = parse_index(content)
    except ValueError as error:
        raise DamagedFile(f"{idx} is damaged: {error}") from None
    if size != index.bin_size:
        raise DamagedFile(f"{tokens} has {size:,} bytes, and its index calls for {index.bin_size:,}")
    return index


def read_sequences(stream: BinaryIO, index: Index) -> Iterator[Ragged]:
    """Every sequence of a `.bin`, in runs of bounded size."""
    for at in range(0, len(index.lengths), BLOCK_ROWS):
        offsets = offsets_of(index.lengths[at : at + BLOCK_ROWS])
        for run in greedy_runs(offsets, READ_BYTES // index.dtype.itemsize):
            bounds = offsets[run.start : run.stop + 1] - offsets[run.start]
            yield Ragged(np.frombuffer(stream.read(int(bounds[-1]) * index.dtype.itemsize), index.dtype), bounds)
