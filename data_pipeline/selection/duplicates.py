"""Exact duplicates, by 128-bit hashes of the text."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.selection.hashing import document_keys
from data_pipeline.store.spill import buckets_for, regrouped, spread

COPIES = pa.schema([("record", pa.int64()), ("first", pa.int64()), ("key", pa.uint64())])
# A row's hash and number, and what sorting them takes.
BYTES_PER_RECORD = 48


def halves_of(hashes: pa.ChunkedArray) -> np.ndarray:
    """Shaped (records, 2), in uint64."""
    joined = hashes.combine_chunks()
    return np.frombuffer(joined.buffers()[1], "<u8", 2 * len(joined), 16 * joined.offset).reshape(-1, 2)


def find_copies(tables: Iterable[pa.Table], records: int, scratch: Path | None) -> Iterator[pa.Table]:
    """`tables` have `hash` and an ascending `record`. Equal hashes meet in one bucket, so only that is in memory."""
    count = buckets_for(records * BYTES_PER_RECORD)
    pieces = ((spread(halves_of(table["hash"])[:, 0], count), table) for table in tables if len(table))
    for _, bucket in regrouped(pieces, count, scratch):
        hashes, numbers = halves_of(bucket["hash"]), bucket["record"].to_numpy()
        first = first_occurrences(hashes)
        is_copy = first != np.arange(len(first))
        keys = document_keys(hashes[:, 0], is_copy)
        yield pa.table([numbers[is_copy], numbers[first[is_copy]], keys[is_copy]], schema=COPIES)


def first_occurrences(hashes: np.ndarray) -> np.ndarray:
    """For each row of `hashes`, shaped (records, 2) in uint64, the first row that equals it."""
    first = np.arange(len(hashes))
    # Most texts are unique, and sorting one half without its row numbers shows that cheaply.
    halves = np.sort(hashes[:, 0])
    repeated = np.unique(halves[1:][halves[1:] == halves[:-1]])
    if not len(repeated):
        return first
    rows = np.flatnonzero(repeated[np.searchsorted(repeated[:-1], hashes[:, 0])] == hashes[:, 0])
    rows = rows[np.lexsort(hashes[rows].T)]
    opens = np.append(True, (hashes[rows[1:]] != hashes[rows[:-1]]).any(axis=1))
    first[rows] = rows[opens][np.cumsum(opens) - 1]
    return first
