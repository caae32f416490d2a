"""A chunk is one batch of documents, encoded and stored until the dataset is put together.

Its file holds a checksum, a header, each document's number of sequences, each sequence's length, and the ids.
"""

import struct
from dataclasses import dataclass

import numpy as np
import xxhash

from data_pipeline.errors import DamagedFile
from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.store.place import Place

_CHECKSUM_BYTES = 8
# Documents, sequences, lines.
_HEADER = struct.Struct("<QQQ")


@dataclass(frozen=True)
class Chunk:
    sequences: Ragged
    counts: np.ndarray
    """The number of sequences in each document."""
    lines: int
    """The number of lines of the input that it covers."""


def save_chunk(place: Place, chunk: Chunk) -> None:
    header = _HEADER.pack(len(chunk.counts), len(chunk.sequences), chunk.lines)
    arrays = chunk.counts.astype(np.int32), chunk.sequences.lengths.astype(np.int32), chunk.sequences.values
    sections, digest = [memoryview(header), *(array.data for array in arrays)], xxhash.xxh3_64()
    for section in sections:
        digest.update(section)
    with place.writing() as staged, staged.open("wb") as stream:
        stream.writelines([digest.digest(), *sections])


def is_whole(place: Place) -> bool:
    """Chunks are not flushed to the disk, so a power cut may leave damaged ones."""
    content = memoryview(place.mapped() or b"")
    return xxhash.xxh3_64_digest(content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]


def load_chunk(place: Place, dtype: str) -> Chunk:
    if not (content := place.mapped()):
        raise DamagedFile(f"{place} was removed during the run. Run again.")
    documents, sequences, lines = _HEADER.unpack_from(content, _CHECKSUM_BYTES)
    start = _CHECKSUM_BYTES + _HEADER.size
    sizes = np.frombuffer(content, np.int32, documents + sequences, start)
    ids = np.frombuffer(content, dtype, offset=start + sizes.nbytes)
    return Chunk(Ragged(ids, offsets_of(sizes[documents:])), sizes[:documents], lines)
