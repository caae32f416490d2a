"""Picks the documents that the report shows as the blocks go by, and then fetches their text."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.config.sampling import SIGNAL
from data_pipeline.errors import file_and_line
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.hashing import draw
from data_pipeline.selection.quantiles import value_for_each
from data_pipeline.selection.rules import is_beyond
from data_pipeline.selection.summary import Cut, Example, Landmark, Rule
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.results import ShardFinder
from data_pipeline.store.tables import read_row

PERPLEXITY_ERROR = f"{SIGNAL}perplexity_error"
EXAMPLES = 3
CHARACTERS = 700
LANDMARKS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.98)
FEWEST_FOR_LANDMARKS = 20


class _Pick(NamedTuple):
    rank: float
    record: int
    tokens: int
    values: dict[str, Any]


class Examples:
    """For each reason, a few documents at random, or those that are nearest to its cut."""

    def __init__(self, columns: Columns, cuts: list[Cut], shown: list[str]) -> None:
        """Each example gives its values in the columns that are `shown`."""
        self._columns, self._cuts, self._shown = columns, cuts, shown
        self._finder = ShardFinder(columns.duplicate_marks.read.ensure())
        self._picks: dict[tuple[str, Cut | None], list[_Pick]] = defaultdict(list)
        self._tallies: dict[tuple[str, Cut | None], np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))

    def see(self, documents: Documents) -> None:
        for number in np.unique(documents.reasons):
            reason, left = documents.names[number], documents.reasons == number
            for cut in [*(cut for cut in self._cuts if cut.reason == reason or not number), None]:
                rows = np.flatnonzero(left & is_beyond(cut, documents) if cut and number else left)
                if not len(rows):
                    continue
                left[rows] = not number  # A dropped document counts for the first cut that it is beyond.
                self._tallies[reason, cut] += len(rows), documents.tokens[rows].sum(dtype=np.int64)
                if cut:
                    rank = np.abs(documents[cut.column] - value_for_each(cut, documents))[rows]
                else:
                    rank = draw(documents.keys[rows], 0, "examples")
                picks = self._picks[reason, cut]
                picks += [_pick(documents, int(rows[at]), rank[at]) for at in _lowest(rank)]
                picks[:] = sorted(picks)[:EXAMPLES]

    def of(self, reason: str, cut: Cut | None = None) -> list[Example]:
        return [self._example(pick, reason) for pick in self._picks[reason, cut]]

    def rules(self, reason: str) -> Iterator[Rule]:
        """What was dropped for this reason, by each cut that gives it."""
        for cut in (cut for cut in (*self._cuts, None) if (reason, cut) in self._tallies):
            documents, tokens = self._tallies[reason, cut].tolist()
            yield Rule(reason, documents, tokens, cut, self.of(reason, cut), self.of("kept", cut) if cut else [])

    def landmarks(self, documents: Documents, records: np.ndarray) -> list[Landmark]:
        """For choosing a cut. `documents` are all the records or a random sample, and `records` their numbers."""
        rows = np.flatnonzero(np.isfinite(documents["perplexity"]))
        rows = rows[np.argsort(documents["perplexity"][rows], kind="stable")]
        tokens, landmarks = np.cumsum(documents.tokens[rows], dtype=np.int64), []
        for quantile in LANDMARKS if len(rows) >= FEWEST_FOR_LANDMARKS else ():
            row = rows[at := int(quantile * (len(rows) - 1))]
            landmarks.append(Landmark(quantile, float(tokens[at] / tokens[-1]), self.at(documents, records, row)))
        return landmarks

    def at(self, documents: Documents, records: np.ndarray, row: int) -> Example:
        """One row of `documents`, whose numbers are `records`."""
        return self._example(_pick(documents, row, 0)._replace(record=int(records[row])), "kept")

    def _example(self, pick: _Pick, reason: str) -> Example:
        context, placed = self._columns.context, self._finder.shards[self._finder.numbers(pick.record)]
        row = pick.record - placed.first_record
        stored = read_row(context.text_of(placed.shard.id), row, ["line", "text", "problem", "meta"])
        text = stored["text"] if stored["text"] is not None else stored["problem"] or stored["meta"] or ""
        perplexity = pick.values.get("perplexity", np.nan)
        values = ((name, pick.values[name]) for name in self._shown if name in pick.values)
        details = [
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value!s:.80}" for name, value in values
        ]
        verdicts = (read_row(step.table(), pick.record) for step in self._columns.steps if reason in step.reasons)
        details.insert(0, next((row.get(DROP_DETAIL, "") for row in verdicts if row[DROP_REASON] == reason), ""))
        return Example(
            place=file_and_line(
                placed.file, placed.first_row + row, stored["line"] and placed.lines_before + stored["line"]
            ),
            tokens=pick.tokens,
            perplexity=perplexity if np.isfinite(perplexity) else None,
            error=pick.values.get(PERPLEXITY_ERROR, 0.0),
            text=text[:CHARACTERS] + "…" * (len(text) > CHARACTERS),
            detail=" · ".join(filter(None, details)),
        )


def _lowest(rank: np.ndarray) -> np.ndarray:
    near = np.flatnonzero(rank <= np.partition(rank, last := min(EXAMPLES, len(rank)) - 1)[last])
    return near[np.argsort(rank[near], kind="stable")[:EXAMPLES]]


def _pick(documents: Documents, row: int, rank: float) -> _Pick:
    values = {name: float(column[row]) for name, column in documents.columns.items() if not np.isnan(column[row])}
    texts = {name: column[row].as_py() for name, column in documents.texts.items() if column[row].is_valid}
    return _Pick(float(rank), documents.start + row, int(documents.tokens[row]), values | texts)
