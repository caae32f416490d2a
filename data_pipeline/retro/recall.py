"""Measures an index against exact search, and finds how many of its lists a search has to read.

Queries are indexed chunks. As in training, none may find its own document, whose chunks would be the easy ones.
"""

from dataclasses import dataclass

import faiss
import numpy as np

from data_pipeline.retro.chunks import MISSING
from data_pipeline.retro.index import Index, list_count, set_nprobe
from data_pipeline.retro.nearest import Barred, nearest

AT = 10
DEPTH = 64
"""Exact results that are kept, so that any of several equally near chunks can count as found."""
TIE = 1e-5
_VECTORS_AT_ONCE = 4096


class ExactSearch:
    """Sees the vectors a block at a time. `keys` are those of the queries' documents."""

    def __init__(self, queries: np.ndarray, keys: np.ndarray) -> None:
        self._queries, self._keys = queries, keys
        self._heap = faiss.ResultHeap(len(queries), DEPTH, keep_max=True)

    def add(self, ids: np.ndarray, keys: np.ndarray, vectors: np.ndarray) -> None:
        for at in range(0, len(ids), _VECTORS_AT_ONCE):
            some = slice(at, at + _VECTORS_AT_ONCE)
            cosines = self._queries @ vectors[some].T
            cosines[self._keys[:, None] == keys[some]] = -np.inf
            self._heap.add_result_subset(np.arange(len(cosines)), cosines, ids[some])

    def join(self, ids: np.ndarray, cosines: np.ndarray) -> None:
        """Takes in the result of a search of other vectors."""
        self._heap.add_result(cosines.reshape(-1, DEPTH), ids.reshape(-1, DEPTH))

    def result(self) -> "Truth":
        self._heap.finalize()
        return Truth(self._queries, self._keys, self._heap.I, self._heap.D)


@dataclass(frozen=True)
class Truth:
    queries: np.ndarray
    keys: np.ndarray
    ids: np.ndarray
    cosines: np.ndarray

    def __getitem__(self, rows: slice) -> "Truth":
        return Truth(self.queries[rows], self.keys[rows], self.ids[rows], self.cosines[rows])


def measure(index: Index, keys: np.ndarray, truth: Truth) -> tuple[float, int]:
    """The recall at 10, and the queries behind it: those with more ties than were kept cannot be judged."""
    right = (truth.ids != MISSING) & (truth.cosines >= truth.cosines[:, AT - 1, None] - TIE)
    rows = np.flatnonzero(right[:, 0] & ~right[:, -1])
    owners = np.arange(len(rows))
    neighbors = nearest(index, keys, truth.queries[rows], AT, Barred(owners, owners, truth.keys[rows]))
    hits = ((neighbors[:, :, None] == truth.ids[rows, None, :]) & right[rows, None, :]).sum()
    return (float(hits / right[rows, :AT].sum()) if len(rows) else 1.0), len(rows)


def choose_nprobe(index: Index, keys: np.ndarray, truth: Truth, target: float) -> int:
    """The fewest lists, in steps of a factor of 1.41, that reach `target` or nearly all that the index can give."""
    # Where twice the lists gain less than this, the rest is lost in the codes, and no search will find it.
    least_gain = (1 - target) / 5
    lists, recalls = list_count(index) or 1, []
    for step in range(64):
        set_nprobe(index, nprobe := min(lists, round(8 * 2 ** (step / 2))))
        recalls.append(measure(index, keys, truth)[0])
        if recalls[-1] >= target or nprobe == lists or (step >= 2 and recalls[-1] - recalls[-3] < least_gain):
            break
    return nprobe
