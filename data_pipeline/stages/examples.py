"""Picks the documents that the report shows, and fetches their text."""

import numpy as np

from data_pipeline.selection.chance import draw
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.rules import Documents
from data_pipeline.selection.summary import Cut, Example
from data_pipeline.stages.build import Build
from data_pipeline.stages.ingest import place_of
from data_pipeline.stages.results import Files
from data_pipeline.store.tables import read_table

EXAMPLES = 3
CHARACTERS = 700


class Examples:
    def __init__(
        self,
        build: Build,
        files: Files,
        documents: Documents,
        reasons: np.ndarray,
        perplexity: np.ndarray | None,
        error: np.ndarray | None,
    ) -> None:
        self._build, self._documents, self._reasons = build, documents, reasons
        self._perplexity, self._error = perplexity, error
        self._shards = list(files.shards())
        self._firsts = [placed.first_record for placed in self._shards]

    def at_random(self, reason: Reason) -> list[Example]:
        records = np.flatnonzero(self._reasons == reason)
        return self._lowest(records, draw(self._documents.keys[records], 0, "examples"))

    def nearest(self, reason: Reason, cut: Cut) -> list[Example]:
        records = np.flatnonzero(self._reasons == reason)
        values = self._documents.tokens if cut.column == "tokens" else self._perplexity
        assert values is not None
        return self._lowest(records, np.abs(values[records] - cut.value))

    def _lowest(self, records: np.ndarray, rank: np.ndarray) -> list[Example]:
        if len(records) > EXAMPLES:
            near = rank <= np.partition(rank, EXAMPLES)[EXAMPLES]
            records, rank = records[near], rank[near]
        return [self._example(int(record)) for record in records[np.argsort(rank, kind="stable")[:EXAMPLES]]]

    def _example(self, record: int) -> Example:
        placed = self._shards[np.searchsorted(self._firsts, record, "right") - 1]
        row = record - placed.first_record
        shard = read_table(self._build.text_of(placed.shard.id), ["line", "text", "problem", "meta"])
        stored = shard[row : row + 1].to_pylist()[0]
        text = stored["text"] if stored["text"] is not None else stored["problem"] or stored["meta"] or ""
        perplexity = np.nan if self._perplexity is None else self._perplexity[record]
        return Example(
            place=place_of(
                placed.file, placed.first_row + row, stored["line"] and placed.lines_before + stored["line"]
            ),
            tokens=int(self._documents.tokens[record]),
            perplexity=float(perplexity) if np.isfinite(perplexity) else None,
            error=0.0 if self._error is None else float(np.nan_to_num(self._error[record])),
            text=text[:CHARACTERS] + "…" * (len(text) > CHARACTERS),
        )
