"""Values that came with the records, such as a classifier's score, as a column for each that a rule names."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from data_pipeline.config.sampling import FIELD, SIGNAL
from data_pipeline.errors import UserError
from data_pipeline.stages.text.column_steps import Measure, ShardStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import Measured, PlacedShard
from data_pipeline.stages.text.shard_writer import fields_in, listed
from data_pipeline.store.tables import read_groups
from data_pipeline.user_code.calling import common_type

BUILT_IN = ("tokens", "bytes", "bits_per_byte")


class Field(ShardStep):
    reads, cost = ["id", "meta"], 1

    def __init__(self, read: Read, field: str, as_numbers: bool, signals: list[str]) -> None:
        """`signals` are the columns that the user might have meant instead."""
        super().__init__(read)
        self.field, self._as_numbers, self._signals = field, as_numbers, signals
        self.name, self.gives = FIELD + self.field, (FIELD + self.field,)

    def inputs(self) -> str:
        return f"{'numbers' if self._as_numbers else 'values'}, beside {self.context.source.id_field}"

    def measurer(self) -> Measure:
        return partial(_values, self.field, self.context.source.id_field, self._as_numbers)

    def gathered(self) -> Iterator[pa.Table]:
        """A field that has strings in one record has them in all."""
        return (
            super().gathered()
            if self._as_numbers
            else self.gathered_as(common_type(self.types_of_shards()) or pa.string())
        )

    def run(self, name: str) -> Measured:
        measured = super().run(name)
        if all(group[0].null_count == len(group) for group in read_groups(self.table(name))):
            value = "number" if self._as_numbers else "value"
            raise UserError(
                f"{self._wanted_by()}: no record of '{self.context.name}' has a {value} "
                f"under '{self.field}'. Fields found: {listed(_first_fields(self.read))}; `a.b` reaches into one. "
                f"Stored signals: {', '.join([*BUILT_IN, *self._signals])}."
            )
        return measured

    def _wanted_by(self) -> str:
        context, names = self.context, (self.name, self.field)
        if any(name in context.sampling.bounded for name in names):
            return "sampling.columns"
        formula = next((name for name, signal in context.signals.items() if self.name in signal.inputs), None)
        if formula:
            return (
                f"signals.{formula}.formula (`{formula}: null` under sources.{context.name}.signals turns it off there)"
            )
        return f"sampling, `by: {self.field}`"


def field_steps(columns: Columns) -> list[Field]:
    """One for each name in a rule that is no other column's, and for each field in a formula."""
    read, rules = columns.duplicate_marks.read, columns.context.sampling
    signals = list(dict.fromkeys([*(name for step in columns.steps for name in step.gives), *rules.rounds]))
    inputs = [name for signal in read.context.signals.values() for name in signal.inputs if name.startswith(FIELD)]
    as_numbers: dict[str, bool] = {}
    for name in (*rules.named, *inputs):
        if name not in BUILT_IN and name.removeprefix(SIGNAL) not in (*signals, "bytes"):
            field, rule = name.removeprefix(FIELD), rules.bounded.get(name)
            as_numbers[field] = as_numbers.get(field) or name in inputs or bool(rule and rule.needs_numbers)
    return [Field(read, field, are_numbers, signals) for field, are_numbers in as_numbers.items()]


def refuse_ambiguous_rules(columns: Columns) -> None:
    """A rule's name may be both a signal's and a field's, which only the records can tell."""
    context = columns.context
    given = {
        *context.sampling.rounds,
        *(name for step in columns.steps for name in step.gives if name not in step.only_as_signal),
    }
    signals = [name for name in context.sampling.named if name in given]
    fields = set(_first_fields(columns.duplicate_marks.read) if signals else ())
    if name := next((name for name in signals if name in fields and name not in BUILT_IN), None):
        raise UserError(
            f"sampling.columns: '{name}' is both a field of '{context.name}' and a signal. "
            f"Write '{FIELD}{name}' or '{SIGNAL}{name}'."
        )


def _first_fields(read: Read) -> list[str]:
    return fields_in(read.context.text_of(next(read.ensure().shards()).shard.id))


def _values(field: str, id_field: str, as_numbers: bool, shard: pa.Table, place: PlacedShard) -> pa.Table:
    if field == id_field:
        values = shard["id"].to_pylist()
    else:
        values = [_find(msgspec.json.decode(meta), field) for meta in shard["meta"].fill_null("{}").to_pylist()]
    if as_numbers:
        return pa.table({FIELD + field: pa.array(map(_number, values), pa.float64())})
    if any(isinstance(value, list | dict) for value in values):
        raise UserError(
            f"sampling.columns: '{field}' holds lists or objects in {place.file}, and `in` and `not_in` take single "
            "values. A function under `signals` can look inside them."
        )
    try:
        return pa.table({FIELD + field: pa.array(values)})
    except (pa.ArrowException, OverflowError):
        return pa.table({FIELD + field: pa.array(map(_string, values), pa.string())})


def _find(record: Any, field: str) -> Any:
    """`a.b` reaches into a nested field."""
    for key in [field] if field in record else field.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _number(value: Any) -> float | None:
    """A number may be written as text, as it is in CSV."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _string(value: Any) -> str | None:
    """The value as a list in the settings would spell it: `true`, and `3` for 3.0."""
    if isinstance(value, str | None):
        return value
    return msgspec.json.encode(int(value) if isinstance(value, float) and value.is_integer() else value).decode()
