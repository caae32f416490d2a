"""Keeps the first of each cluster of similar documents, among those that the rules that need no model leave."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.sampling import Round
from data_pipeline.selection.documents import Documents, with_delegates
from data_pipeline.selection.reasons import KEPT, MEANINGS
from data_pipeline.stages.curation.across import Numbering
from data_pipeline.stages.curation.held_out import HELD_OUT
from data_pipeline.stages.curation.signals import CURATED_CORPUS, TextSignal
from data_pipeline.stages.curation.verdicts import notes_on
from data_pipeline.stages.provenance import StepState, plain
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON, ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.results import Judged
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.tables import in_pieces, read_table, write_stream


class DropNearDuplicates(ColumnStep[Judged]):
    """Records are clustered in this order: the held-out sources', those that priority sources keep, and its own."""

    name, summary_type, asset, judges_last = "near duplicates", Judged, CURATED_CORPUS, True
    gives = ("near_duplicate_of", "near_duplicate_source")
    reasons = {"near_duplicate": MEANINGS["near_duplicate"]} | HELD_OUT

    def __init__(self, columns: Columns, held_out: list[MarkDuplicates], priorities: list[Columns]) -> None:
        self._columns, self._held_out = columns.before(Round.WORD_MODELS).without_unruled_lengths(), held_out
        self._priorities = [other.before(Round.WORD_MODELS).without_unruled_lengths() for other in priorities]
        sources = [*held_out, *(other.duplicate_marks for other in priorities), columns.duplicate_marks]
        self._signatures = [TextSignal(source.read, "signatures") for source in sources]
        screening = (need for source in (*self._priorities, self._columns) for need in source.needs)
        super().__init__(columns.duplicate_marks.read, *held_out, *screening, *self._signatures)

    def key(self) -> dict[str, Any]:
        settings = {"curation": {"near_duplicates": self.context.curation.near_duplicates}}
        return settings | self._columns.rules_key()

    def inputs(self) -> str:
        """The details name the held-out sources, and the priority sources' rules choose their documents."""
        rules = [other.rules_key() for other in self._priorities]
        return fingerprint(
            [other.context.name for other in self._held_out], [plain(key, defaults=False) for key in rules]
        )

    def explain_inputs(self, before: StepState) -> list[str]:
        return ["the held-out sources, or the rules of a priority source, changed"]

    def run(self, name: str) -> Judged:
        from data_pipeline.curation.clusters import first_of_clusters  # It loads numba.

        assert self.context.curation.near_duplicates
        threshold, screened = self.context.curation.near_duplicates.threshold, self._columns.screened()
        numbering, tally = Numbering([step.read for step in self._signatures]), Counter[tuple[str, str]]()
        start, end_of_held_out = numbering.starts[-2], numbering.starts[len(self._held_out)]
        with tempfile.TemporaryDirectory(dir=self.context.output.staging) as scratch:

            def delegated() -> Iterator[tuple[Documents, np.ndarray]]:
                """Of the records with one text, the first that is kept takes part, and the others share its fate."""
                return with_delegates(screened(), Path(scratch))

            taking_part = [
                *((group["fault"].to_numpy() == KEPT for group in other.groups(["fault"])) for other in self._held_out),
                *((documents.kept for documents in other.screened()()) for other in self._priorities),
                (delegates == documents.records for documents, delegates in delegated()),
            ]
            signatures = chain.from_iterable(map(_masked, self._signatures, taking_part))
            firsts = first_of_clusters(signatures, threshold, Path(scratch))

            def verdicts() -> Iterator[pa.Table]:
                for documents, delegates in delegated():
                    first = firsts[start + delegates]
                    originals = numbering.locate(first, is_near := (delegates >= 0) & (first != start + delegates))
                    counted = originals["source"].filter(is_near & (delegates == documents.records)).to_pylist()
                    tally.update(("Near duplicates of documents in", source) for source in counted)
                    reasons = pc.if_else(first < end_of_held_out, "held_out", "near_duplicate")
                    details = originals.select(["place", "record", "source"]).columns
                    columns = [pc.if_else(is_near, reasons, None), *details]
                    yield pa.table(columns, names=[DROP_REASON, DROP_DETAIL, *self.gives])

            write_stream(self.table(name), verdicts())
        return Judged(name, notes_on(tally))

    def forecast(self) -> str:
        return "find near duplicates"


def _masked(signatures: TextSignal, taking_part: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each shard's signatures, with zeros for the records that take no part, so that none gives way to one of those."""
    from data_pipeline.curation.minhash import from_column

    sizes = (placed.shard.rows for placed in signatures.read.ensure().shards())
    masks = in_pieces((pa.table({"part": group}) for group in taking_part), sizes)
    for shard, mask in zip(signatures.stored_shards(), masks, strict=True):
        yield from_column(read_table(shard)["signature"]) * mask["part"].to_numpy()[:, None]
