"""Drops from a training source every text that a `valid` or `test` source has too."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.config.curation import PersonalData
from data_pipeline.curation.personal_data import without_addresses
from data_pipeline.selection.duplicates import COPIES, find_copies
from data_pipeline.selection.reasons import KEPT, Fault
from data_pipeline.stages.curation.across import Numbering
from data_pipeline.stages.curation.signals import CURATED_CORPUS, texts_of
from data_pipeline.stages.curation.verdicts import notes_on
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON, ColumnStep, Measure, ShardStep
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import Judged, PlacedShard
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import side_by_side, write_stream

HELD_OUT = {"held_out": "a valid or test source has this text, or with near_duplicates nearly this text"}


class HashWithoutAddresses(ShardStep):
    """For a source that keeps addresses which another one replaces: the hash that its text would have there."""

    gives = ("hash",)

    def __init__(self, read: Read, kinds: PersonalData) -> None:
        super().__init__(read)
        self.name, self._kinds = f"hashes without {' and '.join(kind for kind, is_on in kinds if is_on)}", kinds

    def measurer(self) -> Measure:
        return partial(_hashes_without, self._kinds)


class DropHeldOut(ColumnStep[Judged]):
    """Every text that was read there counts, whether or not that source's own rules keep it."""

    name, summary_type, asset, reasons = "held out", Judged, CURATED_CORPUS, HELD_OUT

    def __init__(self, marks: MarkDuplicates, held_out: list[MarkDuplicates]) -> None:
        self._sources = [*held_out, marks]
        replaced = [dict(each.context.curation.personal_data or ()) for each in self._sources]
        kinds = PersonalData(**{kind: any(each.get(kind) for each in replaced) for kind in PersonalData.model_fields})
        self._hashes = [
            each
            if all(its.get(kind, False) == is_on for kind, is_on in kinds)
            else HashWithoutAddresses(each.read, kinds)
            for each, its in zip(self._sources, replaced, strict=True)
        ]
        super().__init__(marks.read, *self._sources, *self._hashes)

    def inputs(self) -> str:
        return " ".join(marks.context.name for marks in self._sources[:-1])  # The details name them.

    def run(self, name: str) -> Judged:
        numbering, scratch = Numbering([marks.read for marks in self._sources]), self.context.output.staging
        *_, start, stop = numbering.starts

        def texts() -> Iterator[pa.Table]:
            done = 0
            for marks, hashes in zip(self._sources, self._hashes, strict=True):
                for group in side_by_side(marks.groups(["fault"]), hashes.groups(["hash"])):
                    numbered = pa.table({"hash": group["hash"], "record": np.arange(done, done := done + len(group))})
                    yield numbered.filter(np.isin(group["fault"].to_numpy(), (KEPT, Fault.DUPLICATE)))

        shared = (
            copies.set_column(0, "record", pc.subtract(copies["record"], start))
            for found in find_copies(texts(), stop, scratch)
            for copies in [found.filter((found["record"].to_numpy() >= start) & (found["first"].to_numpy() < start))]
        )
        tally: Counter[tuple[str, str]] = Counter()

        def verdicts() -> Iterator[pa.Table]:
            faults = self._sources[-1].groups(["fault"])
            for group, copies in zip(faults, by_row_group(shared, COPIES, stop - start, scratch), strict=True):
                firsts = np.full(len(group), -1)
                firsts[copies["record"].to_numpy()] = copies["first"].to_numpy()
                found = numbering.locate(firsts.clip(0), firsts >= 0)
                originals = found["source"].filter(group["fault"].to_numpy() == KEPT).drop_null()
                tally.update(("Also in the held-out source", source) for source in originals.to_pylist())
                reasons = pc.if_else(firsts >= 0, "held_out", pa.scalar(None, pa.string()))
                yield pa.table({DROP_REASON: reasons, DROP_DETAIL: found["place"]})

        write_stream(self.table(name), verdicts())
        return Judged(name, notes_on(tally))

    def forecast(self) -> str:
        return "drop what is held out"


def _hashes_without(kinds: PersonalData, shard: pa.Table, _: PlacedShard) -> pa.Table:
    texts = (without_addresses(text, kinds)[0] for text in texts_of(shard))
    return pa.table({"hash": pa.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], HASH)})
