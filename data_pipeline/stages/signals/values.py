"""A step in which a model gives each text one number. A text is given to it once, whichever source or file it is in."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from data_pipeline.execution.shards import map_shards
from data_pipeline.scoring.windows import Windowing
from data_pipeline.selection.documents import Blocks
from data_pipeline.stages.step import Asset, Step
from data_pipeline.stages.text.by_text import Pace, Results, Stretch, one_of_each_text, record_results, stretches
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.estimate import ToScore, estimate_scoring
from data_pipeline.stages.text.fields import refuse_ambiguous_rules
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import ShardFinder
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_table, write_stream

CLASSIFIER_SCORES = Asset(
    "classifier_scores",
    "The value of each `classifier`, `fasttext` and `resembles` signal, for documents that are not ruled out already.",
    "classifying",
    "pytorch",
)

Classify = Callable[[np.ndarray], Results]
"""Takes records' ascending numbers."""


class Values(Struct, frozen=True):
    fingerprint: str
    folder: str
    """The folder of the stored values."""
    documents: int


@dataclass(frozen=True)
class Texts:
    """Some rows of one shard, in a form that is small enough to send to the process that reads them."""

    shard: Place
    rows: np.ndarray
    size: int
    """Their bytes, roughly."""

    def read(self) -> pa.ChunkedArray:
        texts = read_table(self.shard, ["text"])["text"]
        return texts if len(self.rows) == len(texts) else texts.take(self.rows)


class TextFinder:
    def __init__(self, read: Read) -> None:
        self._context, self._shards = read.context, ShardFinder(read.ensure())

    def at(self, records: np.ndarray) -> list[Texts]:
        """`records` ascend."""
        texts = []
        for placed, part in self._shards.by_shard(records):
            shard, rows = placed.shard, records[part] - placed.first_record
            texts.append(Texts(self._context.text_of(shard.id), rows, shard.text_bytes * len(rows) // shard.rows))
        return texts


class ValueStep(ColumnStep[Values]):
    summary_type, asset, plotted = Values, CLASSIFIER_SCORES, True

    def __init__(self, columns: Columns, column: str, *needs: Step) -> None:
        """`columns` are those that decide which documents the model gets."""
        self.columns, self.column = columns.without_unruled_lengths(), column
        super().__init__(columns.duplicate_marks.read, *self.columns.needs, *needs)
        self.name, self.gives = f"signals.{column}", (column,)

    @property
    def model_name(self) -> str:
        """What the user calls the model."""
        raise NotImplementedError

    def definition(self) -> Any:
        """The signal's settings, with the identity of the model's files in place of their name."""
        raise NotImplementedError

    def model_fingerprint(self) -> str | None:
        """Of all that decides a text's value, since it names the ledger. None while the model is yet to be made."""
        return fingerprint(self.version, self.definition().model_dump(exclude_defaults=True))

    def open_model(self) -> AbstractContextManager[Classify]:
        """Called only if some text has no value yet."""
        raise NotImplementedError

    def key(self) -> dict[str, Any]:
        return {"signals": {self.column: self.definition()}} | self.columns.rules_key()

    def run(self, name: str) -> Values:
        context, screened, ledger, documents = self.context, self.columns.screened(), self._ledger(), 0
        assert ledger
        refuse_ambiguous_rules(self.columns)
        with context.after_twins(self.read.ensure().corpus), ExitStack() as stack:
            model = cache(lambda: stack.enter_context(self.open_model()))
            meter = cache(lambda: stack.enter_context(context.track(f"classifying for {self.column}", 0, "documents")))

            def values(stretch: Stretch) -> pa.Table:
                known = stretch.windows
                if len(missing := np.flatnonzero(~known.stored)):
                    record_results(model()(known.records[missing]), known, missing, meter(), self.pace)
                    ledger.compact()
                return pa.table({self.column: pa.array(known.loss, mask=~np.isfinite(known.loss))})

            def groups() -> Iterator[pa.Table]:
                nonlocal documents
                for stretch in stretches(self.columns, screened, ledger):
                    documents += len(stretch.documents)
                    yield stretch.by_record(values(stretch))

            if not context.sampling.drop_duplicates:
                for stretch in stretches(
                    self.columns, partial(one_of_each_text, screened, context.output.staging), ledger
                ):
                    values(stretch)
            write_stream(self.table(name), groups())
        return Values(name, ledger.folder.name, documents)

    def in_workers(self, classify: Callable[[Texts], np.ndarray], cost: int, *inputs: str) -> Classify:
        """For a model that needs no device. It takes `cost` times as long as tokenizing, and reads `inputs`."""
        texts = TextFinder(self.read)

        def results(records: np.ndarray) -> Results:
            tasks = texts.at(records)
            costs = [task.size * cost for task in tasks]
            for values in map_shards(classify, tasks, costs, self.context.workers(*inputs)):
                yield values, "fp32"

        return results

    @property
    def pace(self) -> Pace:
        return Pace(self.context, self.definition().model_dump(exclude_defaults=True))

    def forecast(self) -> ToScore | None:
        def count_missing(screened: Blocks) -> int:
            if not (ledger := self._ledger()):
                return sum(int(documents.kept.sum()) for documents in screened())
            return sum(int((~stretch.windows.stored).sum()) for stretch in stretches(self.columns, screened, ledger))

        nothing = ToScore(self.model_name, self.column, unit="documents", rate=self.pace.last())
        return estimate_scoring(nothing, self.columns, count_missing)

    def facts(self, summary: Values) -> dict[str, Any]:
        facts = {f"{self.column}: model": self.model_name, f"{self.column}: documents": summary.documents}
        return facts | super().facts(summary)

    def _ledger(self) -> Ledger | None:
        """Each text is in it as a document of one window, whose loss is the value."""
        name = self.model_fingerprint()
        return Ledger(self.context.work / "scores" / name, Windowing(2)) if name else None
