"""Steps that give a source columns: a value for each record, such as a signal, a score or a verdict.

All columns of a source are stored in the same groups of rows, so that they can be read side by side in bounded memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from data_pipeline.execution.shards import map_shards
from data_pipeline.stages.provenance import plain
from data_pipeline.stages.step import Step, Summary
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import Measured, PlacedShard
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups, read_table, read_tables, write_stream, write_table

DROP_REASON, DROP_DETAIL = "drop_reason", "drop_detail"
"""A step drops a record by giving it a name from its `reasons`, and may say more in the second column."""

Measure = Callable[[pa.Table, PlacedShard], pa.Table]


class ColumnStep(Step[Summary]):
    """`run` writes a table with a row for each record to `table(name)`."""

    context: TextContext
    gives: Sequence[str] = ()
    """The columns that rules may name, and that `documents.parquet` gets."""
    only_as_signal: Sequence[str] = ()
    """Those of them whose plain name is left to a field of the records."""
    reasons: Mapping[str, str] = {}
    """Each reason for which it drops records, and what that means."""
    judges_last = False
    """Its reasons apply after the rules on length and columns, not before."""
    plotted = False
    """Its columns are plotted even if no rule names them."""

    def __init__(self, read: Read, *needs: Step) -> None:
        super().__init__(read.context, read, *needs)
        self.read = read

    def table(self, name: str | None = None) -> Place:
        """Where the table of the result with this name is, by default that of the ensured result."""
        return self.context.result(f"{name or self.context.results[self.name][0]}.parquet")

    def groups(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return read_groups(self.table(), columns)

    def findings(self, summary: Summary) -> list[str]:
        """Lines for the report, each `Topic: what was found`."""
        return getattr(summary, "notes", [])

    def facts(self, summary: Summary) -> dict[str, Any]:
        return {topic: finding for topic, _, finding in (line.partition(": ") for line in self.findings(summary))}


class ShardStep(ColumnStep[Measured]):
    """Measures each shard by itself, in the workers. A shard is measured once, whichever source or file it is in."""

    summary_type = Measured
    reads = ["text"]  # noqa: RUF012
    """The shard's columns that it needs, of `text`, `id`, `meta` (JSON), `line`, `bytes`, `hash` and `fault`."""
    cost = 5
    """It takes about this many times as long as tokenizing does."""
    alone = False
    """It runs in worker processes of its own. Otherwise, the steps of one asset share a pass over the text."""

    @staticmethod
    def measure(shard: pa.Table, place: PlacedShard) -> pa.Table:
        """A row for each of the shard's. `place` is for messages: the result may depend only on the records."""
        raise NotImplementedError

    def measurer(self) -> Measure:
        """What the workers call. A step with settings binds them here, to a function that can be pickled."""
        return self.measure

    @cached_property
    def folder(self) -> Place:
        stated = plain(self.key(), defaults=False)
        return self.context.work / "signals" / fingerprint(self.name, self.version, stated, self.inputs())

    def run(self, name: str) -> Measured:
        self.measure_missing()
        if self.gives or self.reasons:  # One file is read many times faster than thousands of small ones.
            write_stream(self.table(name), self.gathered())
        return Measured(name, self.folder.name)

    def gathered(self) -> Iterator[pa.Table]:
        """The rows of all its shards."""
        return read_tables(self.stored_shards())

    def types_of_shards(self) -> dict[pa.DataType, str]:
        """For a step with one column, whose type depends on its values: each type, and a raw file that has it."""
        shards = zip(self.read.ensure().shards(), read_tables(self.stored_shards()), strict=True)
        return {table[0].type: placed.file for placed, table in shards}

    def gathered_as(self, kind: pa.DataType) -> Iterator[pa.Table]:
        return (
            pa.table({self.gives[0]: table[0].cast(kind, safe=False)}) for table in read_tables(self.stored_shards())
        )

    def stored_shards(self) -> Iterator[Place]:
        return (self.folder / f"{placed.shard.id}.parquet" for placed in self.read.ensure().shards())

    def measure_missing(self) -> None:
        shards = {placed.shard.id: placed for placed in reversed(list(self.read.ensure().shards()))}
        lacking: dict[str, list[tuple[ShardStep, Measure]]] = {}
        companions = [step for step in self.context.steps if isinstance(step, ShardStep) and step.asset == self.asset]
        companions = [step for step in companions if step.name != self.name and not (self.alone or step.alone)]
        for step in (self, *companions):
            if missing := shards.keys() - {name.partition(".")[0] for name in step.folder.names()}:
                measure = step.measurer()
                for shard in missing:
                    lacking.setdefault(shard, []).append((step, measure))
        tasks, costs = [], []
        for shard, steps in sorted(lacking.items(), key=lambda entry: shards[entry[0]].first_record):
            reads = list({column for step, _ in steps for column in step.reads})
            measures = {step.folder: measure for step, measure in steps}
            tasks.append(_Task(self.context.text_of(shard), shards[shard], reads, measures))
            costs.append(shards[shard].shard.text_bytes * sum(step.cost for step, _ in steps))
        if tasks:
            with self.context.track("measuring", sum(task.place.shard.text_bytes for task in tasks), "bytes") as meter:
                for size in map_shards(_measure_shard, tasks, costs, self.context.workers(), isolated=self.alone):
                    meter.advance(size)

    def forecast(self) -> str:
        return "measure what is new"


@dataclass(frozen=True)
class _Task:
    text: Place
    place: PlacedShard
    reads: list[str]
    measures: dict[Place, Measure]
    """By the folder that lacks this shard."""


def _measure_shard(task: _Task) -> int:
    shard = read_table(task.text, task.reads)
    for folder, measure in task.measures.items():
        table = measure(shard, task.place)
        assert len(table) == len(shard), "A step must give a row for each record."
        write_table(folder / task.text.name, table)
    return task.place.shard.text_bytes
