"""Says which windows are to be scored, in a form that is small enough to send to the process that reads and scores."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.scoring.windows import Window, Windowing
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, Pretrained
from data_pipeline.store.tables import read_table

if TYPE_CHECKING:
    from data_pipeline.scoring.scorer import Scorer

# About 15 seconds on two cores, or 4 on a GPU.
BATCHES_PER_TASK = 32


@dataclass(frozen=True)
class WindowList:
    windowing: Windowing
    start_token: int
    dtype: str
    shards: list[tuple[Place, np.ndarray, np.ndarray]]
    """Stored tokens, and for each window its row there and its number in that row's document."""

    def __iter__(self) -> Iterator[Window]:
        for place, rows, indices in self.shards:
            ids = Ragged.from_arrow(read_table(place, ["ids"])["ids"], self.dtype)
            for row, index in zip(rows, indices, strict=True):
                yield self.windowing.cut(ids[row], index, self.start_token)


def whole_batches(sizes: np.ndarray, budget: int) -> Iterator[slice]:
    """Cuts windows of these sizes only where one scorer of them all would end a batch, so that losses stay the same."""
    batches = greedy_runs(offsets_of(sizes), budget)
    while own := list(islice(batches, BATCHES_PER_TASK)):
        yield slice(own[0].start, own[-1].stop)


def open_scorer(model: Pretrained, **options: Any) -> AbstractContextManager["Scorer"]:
    from data_pipeline.scoring.scorer import Scorer

    return Scorer(str(model.fetch(MODEL_FILES)), **options)


def describe(scorer: "Scorer", _: None) -> tuple[str, str, int]:
    return scorer.device, scorer.precision, scorer.budget


def score_all(scorer: "Scorer", windows: WindowList) -> tuple[np.ndarray, str]:
    return np.concatenate(list(scorer.score(windows))), scorer.precision
