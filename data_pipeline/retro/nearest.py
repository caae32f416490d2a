"""Finds the nearest chunks outside some documents.

Documents are told apart by a key, the hash of their tokens, so barring one also bars its exact copies in any source.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from data_pipeline.retro.chunks import MISSING, OFFSET_BITS

SPARE_RESULTS = 30
GROWTH = 8
RESULTS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Barred:
    """Queries come in groups, and each group has documents of its own that it may not find."""

    groups: np.ndarray
    """Each query's."""
    owners: np.ndarray
    keys: np.ndarray
    """Group `owners[i]` may not find the document `keys[i]`."""

    def among(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """`keys` has a row for each of these queries."""
        return np.isin(_paired(self.groups[queries, None], keys), _paired(self.owners, self.keys))


def nearest(index: Any, keys: np.ndarray, queries: np.ndarray, count: int, barred: Barred) -> np.ndarray:
    """`count` chunk ids for each query, the nearest first, then `MISSING`. `keys` covers all indexed documents.

    A long document can fill any fixed number of results by itself, so a query that is left short asks for more.
    """
    neighbors = np.full((len(queries), count), MISSING)
    short, depth = np.flatnonzero(queries.any(axis=1)), count + SPARE_RESULTS
    while len(short):
        again = []
        for rows in np.array_split(short, min(len(short), len(short) * depth // RESULTS_AT_ONCE + 1)):
            _, ids = index.search(queries[rows], depth)
            allowed = (ids != MISSING) & ~barred.among(rows, keys[ids >> OFFSET_BITS])
            first = np.argsort(~allowed, axis=1, kind="stable")[:, :count]
            neighbors[rows] = np.take_along_axis(np.where(allowed, ids, MISSING), first, axis=1)
            again.append(rows[(neighbors[rows, -1] == MISSING) & (ids[:, -1] != MISSING)])
        short, depth = np.concatenate(again), min(depth * GROWTH, max(depth, index.ntotal + 1))
    return neighbors


def _paired(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return keys + groups.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
