"""Exact duplicates, by 128-bit hashes of the text."""

import numpy as np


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
