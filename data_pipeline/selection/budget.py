"""Draws documents at random until a budget of tokens is full."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.selection.documents import Blocks, Documents, then
from data_pipeline.selection.hashing import draw, in_random_order

# A row's key, number and length, and what sorting them takes.
BYTES_PER_RECORD = 48


def within_budget(blocks: Blocks, budget: int, seed: int, scratch: Path | None) -> Blocks:
    """A document that does not fit is passed over, so that a book cannot end the draw.

    All that is remembered is the first one to be passed over, and the few that still fit after it.
    """
    size = BYTES_PER_RECORD * sum(int(documents.kept.sum()) for documents in blocks())
    rows = (pa.table({"key": d.keys, "record": d.records, "tokens": d.tokens}).filter(d.kept) for d in blocks())
    room, first_over, late = budget, None, []
    for bucket in in_random_order(rows, size, seed, "budget", scratch):
        keys, records, tokens = (column.to_numpy() for column in bucket.columns)
        fits = _fitting(tokens, room)
        room -= int(tokens[fits].sum(dtype=np.int64))
        if first_over is None and not fits.all():
            at = int(fits.argmin())
            first_over, fits[:at] = (draw(keys[at : at + 1], seed, "budget")[0], records[at]), False
        if first_over is not None:
            late += records[fits].tolist()
    if first_over is None:
        return blocks
    last_chance, last_record = first_over

    def step(documents: Documents) -> Documents:
        chance, records = draw(documents.keys, seed, "budget"), documents.records
        after = (chance > last_chance) | ((chance == last_chance) & (records >= last_record))
        return documents.without(after & ~np.isin(records, late), "token_budget")

    return then(blocks, step)


def _fitting(tokens: np.ndarray, room: int) -> np.ndarray:
    fits, candidates = np.zeros(len(tokens), bool), np.arange(len(tokens))
    while len(candidates := candidates[tokens[candidates] <= room]):
        ends = np.cumsum(tokens[candidates], dtype=np.int64)
        count = int(np.searchsorted(ends, room, "right"))
        fits[candidates[:count]] = True
        room, candidates = room - int(ends[count - 1]), candidates[count:]
    return fits
