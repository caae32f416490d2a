"""The edges of a band of quantiles within groups, or weighted by tokens: exact, and in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.sampling import Banded
from data_pipeline.errors import UserError
from data_pipeline.selection.documents import Blocks, Documents
from data_pipeline.selection.summary import Cut
from data_pipeline.store.spill import on_disk

MOST_GROUPS = 10_000
ROWS_AT_ONCE = 1 << 20
_SIGN = np.uint64(1 << 63)

Edges = tuple[tuple[str | None, float], ...]
"""A value for each group, the largest group first. Documents without a value under `by` form the group None."""


def band_edges(blocks: Blocks, column: str, band: Banded, scratch: Path | None) -> tuple[Edges, Edges]:
    """The lowest and the highest value in the band, among the kept documents that have a finite one.

    By documents, the band keeps what it would between `numpy.quantile`'s values. By tokens, it keeps each document
    that has a token inside it.
    """
    names: dict[str | None, int] = {}

    def numbered() -> Iterator[np.ndarray]:
        for block in blocks():
            documents = block.only(block.kept & np.isfinite(block[column]))
            groups = _groups(documents, band.by)
            for name in groups.unique().to_pylist()[: MOST_GROUPS + 1]:
                names.setdefault(name, len(names))
            if len(names) > MOST_GROUPS:
                raise UserError(f"sampling: `by: {band.by}` makes more than {MOST_GROUPS:,} groups.")
            weights = documents.tokens if band.weight == "tokens" else np.ones(len(groups))
            yield np.column_stack([_places(groups, list(names)), documents[column] + 0.0, weights]).ravel()

    with on_disk(numbered(), scratch) as numbers:
        if not names:
            return (), ()
        chunks = np.array_split(numbers.reshape(-1, 3), len(numbers) // (3 * ROWS_AT_ONCE) + 1)
        totals = np.sum([np.bincount(rows[:, 0].astype(int), rows[:, 2], len(names)) for rows in chunks], 0)
        low, high = band.quantiles
        if band.weight == "tokens":
            places = np.floor(low * totals) + 1, np.ceil(high * totals)
        else:
            places = np.ceil(low * (totals - 1)) + 1, np.floor(high * (totals - 1)) + 1
        order = sorted(names, key=lambda name: (-totals[names[name]], name or ""))
        lows, highs = (_values_at(chunks, place.clip(1, totals)) for place in places)
        return tuple((name, lows[names[name]]) for name in order), tuple((name, highs[names[name]]) for name in order)


def value_for_each(cut: Cut, documents: Documents) -> float | np.ndarray:
    """Where the cut falls for each document."""
    if not cut.by:
        return cut.value
    names, values = zip(*cut.groups, strict=True)
    # A group that holds only copies has no cut, and must not bring back what the cut dropped elsewhere.
    drops_all = -np.inf if cut.drops_above else np.inf
    return np.array([*values, drops_all])[_places(_groups(documents, cut.by), list(names))]


def _groups(documents: Documents, by: str | None) -> pa.ChunkedArray:
    if by and by in documents.texts:
        return documents.texts[by].cast(pa.string())
    values = pa.array(documents[by], from_pandas=True) if by else pa.nulls(len(documents.keys))
    return pa.chunked_array([values.cast(pa.string())])


def _places(groups: pa.ChunkedArray, names: list[str | None]) -> np.ndarray:
    return pc.index_in(groups, value_set=pa.array(names, pa.string())).fill_null(len(names)).to_numpy()


def _values_at(chunks: list[np.ndarray], places: np.ndarray) -> list[float]:
    """For each group, the least value up to which its weights add up to its place. A row is group, value and weight.

    Each pass over the rows finds one more byte of every group's value, from a histogram of that byte.
    """
    known, left, every = np.zeros(len(places), np.uint64), places.copy(), np.arange(len(places))
    for shift in map(np.uint64, range(56, -1, -8)):
        weights = np.zeros(len(places) * 256)
        for rows in chunks:
            groups, bits = rows[:, 0].astype(int), rows[:, 1].copy().view(np.uint64)
            ascending = np.where(bits & _SIGN, ~bits, bits | _SIGN)
            byte = (ascending ^ known[groups]) >> shift
            fits = byte < 256  # Its higher bytes are those found so far.
            weights += np.bincount(groups[fits] * 256 + byte[fits].astype(int), rows[fits, 2], len(weights))
        below = weights.reshape(-1, 256).cumsum(1)
        byte = (below < left[:, None]).sum(1)
        left -= below[every, byte] - weights[every * 256 + byte]
        known |= byte.astype(np.uint64) << shift
    return np.where(known & _SIGN, known ^ _SIGN, ~known).view(np.float64).tolist()
