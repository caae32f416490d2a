"""Drops from a training source every text that a `valid` or `test` source has too."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.selection.duplicates import COPIES, find_copies
from data_pipeline.stages.curation.across import Numbering
from data_pipeline.stages.curation.signals import CURATED_CORPUS
from data_pipeline.stages.curation.verdicts import notes_on
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON, ColumnStep
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.results import Judged
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import write_stream

HELD_OUT = {"held_out": "a valid or test source has this text, or with near_duplicates nearly this text"}


class DropHeldOut(ColumnStep[Judged]):
    """Every text that was read there counts, whether or not that source's own rules keep it."""

    name, summary_type, asset, reasons = "held out", Judged, CURATED_CORPUS, HELD_OUT

    def __init__(self, marks: MarkDuplicates, held_out: list[MarkDuplicates]) -> None:
        super().__init__(marks.read, marks, *held_out)
        self._sources = [*held_out, marks]

    def inputs(self) -> str:
        return " ".join(marks.context.name for marks in self._sources[:-1])  # The details name them.

    def run(self, name: str) -> Judged:
        numbering, scratch = Numbering([marks.read for marks in self._sources]), self.context.output.staging
        *_, start, stop = numbering.starts
        texts = (
            group.set_column(1, "record", pc.add(group["record"], first))
            for marks, first in zip(self._sources, numbering.starts, strict=False)
            for group in marks.texts()
        )
        shared = (
            copies.set_column(0, "record", pc.subtract(copies["record"], start))
            for found in find_copies(texts, stop, scratch)
            for copies in [found.filter((found["record"].to_numpy() >= start) & (found["first"].to_numpy() < start))]
        )
        tally: Counter[tuple[str, str]] = Counter()

        def verdicts() -> Iterator[pa.Table]:
            faults = self._sources[-1].groups(["fault"])
            for group, copies in zip(faults, by_row_group(shared, COPIES, stop - start, scratch), strict=True):
                firsts = np.full(len(group), -1)
                firsts[copies["record"].to_numpy()] = copies["first"].to_numpy()
                found = numbering.locate(firsts.clip(0), firsts >= 0)
                originals = found["source"].filter(group["fault"].to_numpy() == 0).drop_null()
                tally.update(("Also in the held-out source", source) for source in originals.to_pylist())
                reasons = pc.if_else(firsts >= 0, "held_out", pa.scalar(None, pa.string()))
                yield pa.table({DROP_REASON: reasons, DROP_DETAIL: found["place"]})

        write_stream(self.table(name), verdicts())
        return Judged(name, notes_on(tally))

    def forecast(self) -> str:
        return "drop what is held out"
