"""Clusters of similar signatures, for more of them than fit in memory.

MinHash values are cut into bands. Signatures that agree in a whole band are candidates, and are linked if their
sketches are similar. A cluster is all that is linked, directly or not. Signatures and links are mapped scratch files.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numba import njit

from data_pipeline.curation.characters import mixed
from data_pipeline.curation.minhash import HASHES, WIDTH, similarity, sketches_of
from data_pipeline.store.spill import buckets_for, regrouped, spread

RECALL = 0.9
"""Bands are as wide as they can be while this share of the pairs right at the threshold become candidates."""
NEIGHBOURS = 32
"""Of the signatures that share a band, each is compared with this many before it, so that crowds cost linear time."""
ROWS_AT_ONCE = 1 << 15


def first_of_clusters(signatures: Iterable[np.ndarray], threshold: float, scratch: Path) -> np.ndarray:
    """For each row of the arrays, counted through all of them, the first row of its cluster.

    The result is mapped from a file in the empty folder `scratch`. Rows of zeros stay alone.
    """
    count = 0
    with open(scratch / "signatures", "wb") as stored, open(scratch / "parents", "wb") as parents:
        for piece in signatures:
            piece.tofile(stored)
            np.arange(count, count := count + len(piece)).tofile(parents)
    rows = np.asarray(np.memmap(scratch / "signatures", np.uint16, "r", shape=(count, WIDTH)))
    parent = np.asarray(np.memmap(scratch / "parents", np.int64, "r+"))
    width = band_width(threshold)
    buckets = buckets_for(count * (HASHES // width) * 48)  # A key, a row and a bucket, twice while they are sorted.
    for _, table in regrouped(_band_keys(rows, width, buckets), buckets, scratch):
        table = table.sort_by("key")  # Stable, so rows still ascend within a key.
        _link(table["key"].to_numpy(), table["row"].to_numpy(), sketches_of(rows), threshold, parent)
    _flatten(parent)
    return parent


def band_width(threshold: float) -> int:
    return max(width for width in range(1, HASHES + 1) if 1 - (1 - threshold**width) ** (HASHES // width) >= RECALL)


def _band_keys(signatures: np.ndarray, width: int, buckets: int) -> Iterator[tuple[np.ndarray, pa.Table]]:
    for start in range(0, len(signatures), ROWS_AT_ONCE):
        rows = start + np.flatnonzero(signatures[start : start + ROWS_AT_ONCE].any(axis=1))
        keys = _keys(signatures[rows], width).ravel()
        yield spread(keys, buckets), pa.table({"key": keys, "row": np.repeat(rows, HASHES // width)})


@njit(cache=True)
def _keys(signatures: np.ndarray, width: int) -> np.ndarray:
    keys = np.empty((len(signatures), HASHES // width), np.uint64)
    for row in range(len(signatures)):
        for band in range(HASHES // width):
            key = mixed(np.uint64(0), np.uint64(band))
            for place in range(band * width, (band + 1) * width):
                key = mixed(key, np.uint64(signatures[row, place]))
            keys[row, band] = key
    return keys


@njit(cache=True)
def _link(keys: np.ndarray, rows: np.ndarray, sketches: np.ndarray, threshold: float, parent: np.ndarray) -> None:
    start = 0
    for at in range(len(keys)):
        if keys[at] != keys[start]:
            start = at
        for other in range(max(start, at - NEIGHBOURS), at):
            a, b = _root(parent, rows[other]), _root(parent, rows[at])
            if a != b and similarity(sketches[rows[other]], sketches[rows[at]]) >= threshold:
                parent[max(a, b)] = min(a, b)


@njit(cache=True)
def _root(parent: np.ndarray, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@njit(cache=True)
def _flatten(parent: np.ndarray) -> None:
    """A parent comes before its children, so one pass will do."""
    for row in range(len(parent)):
        parent[row] = parent[parent[row]]
