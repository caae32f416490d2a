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
    """The hash that a source's text would have without the addresses that it keeps and another source replaces."""

    gives = ("hash",)

    def __init__(self, read: Read, kinds: PersonalData) -> None:
        super().__init__(read)
        self.name, self._kinds = f"hashes without {' and '.join(kind for kind, is_on in kinds if is_on)}", kinds

    def measurer(self) -> Measure:
        return partial(_hashes_without, self._kinds)


class DropHeldOut(ColumnStep[Judged]):
    """Every text that was read there counts, whether or not that source's own rules keep it."""

    name, summary_type, asset, reasons = "held out", Judged, CURATED_CORPUS, HELD_OUT

    def __init__(self, duplicate_marks: MarkDuplicates, held_out: list[MarkDuplicates]) -> None:
        self._sources = [*held_out, duplicate_marks]
        replaced = [dict(source.context.curation.personal_data or ()) for source in self._sources]
        kinds = PersonalData(**{kind: any(on.get(kind) for on in replaced) for kind in PersonalData.model_fields})
        self._hashes: list[ColumnStep] = []
        for source, switches in zip(self._sources, replaced, strict=True):
            replaces_all = all(switches.get(kind, False) == is_on for kind, is_on in kinds)
            self._hashes.append(source if replaces_all else HashWithoutAddresses(source.read, kinds))
        super().__init__(duplicate_marks.read, *self._sources, *self._hashes)

    def inputs(self) -> str:
        return " ".join(source.context.name for source in self._sources[:-1])  # The details name them.

    def run(self, name: str) -> Judged:
        numbering, scratch = Numbering([step.read for step in self._sources]), self.context.output.staging
        *_, start, stop = numbering.starts

        def texts() -> Iterator[pa.Table]:
            done = 0
            for duplicate_marks, hashes in zip(self._sources, self._hashes, strict=True):
                for group in side_by_side(duplicate_marks.groups(["fault"]), hashes.groups(["hash"])):
                    numbered = pa.table({"hash": group["hash"], "record": np.arange(done, done := done + len(group))})
                    yield numbered.filter(np.isin(group["fault"].to_numpy(), (KEPT, Fault.DUPLICATE)))

        def shared(copies: pa.Table) -> pa.Table:
            copies = copies.filter((copies["record"].to_numpy() >= start) & (copies["first"].to_numpy() < start))
            return copies.set_column(0, "record", pc.subtract(copies["record"], start))

        all_copies = find_copies(texts(), stop, scratch)
        tally: Counter[tuple[str, str]] = Counter()

        def verdicts() -> Iterator[pa.Table]:
            faults, held_out = self._sources[-1].groups(["fault"]), map(shared, all_copies)
            for group, copies in zip(faults, by_row_group(held_out, COPIES, stop - start, scratch), strict=True):
                firsts = np.full(len(group), -1)
                firsts[copies["record"].to_numpy()] = copies["first"].to_numpy()
                located = numbering.locate(firsts.clip(0), firsts >= 0)
                originals = located["source"].filter(group["fault"].to_numpy() == KEPT).drop_null()
                tally.update(("Also in the held-out source", source) for source in originals.to_pylist())
                reasons = pc.if_else(firsts >= 0, "held_out", pa.scalar(None, pa.string()))
                yield pa.table({DROP_REASON: reasons, DROP_DETAIL: located["place"]})

        write_stream(self.table(name), verdicts())
        return Judged(name, notes_on(tally))

    def forecast(self) -> str:
        return "drop what is held out"


def _hashes_without(kinds: PersonalData, shard: pa.Table, _: PlacedShard) -> pa.Table:
    texts = (without_addresses(text, kinds)[0] for text in texts_of(shard))
    return pa.table({"hash": pa.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], HASH)})
