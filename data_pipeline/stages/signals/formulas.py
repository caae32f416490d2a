"""A column that is arithmetic over other columns."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.config.formula import Operation, Term, parse_formula
from data_pipeline.config.sampling import FIELD, Sampling
from data_pipeline.config.signals import FormulaSignal
from data_pipeline.errors import UserError
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.results import Judged
from data_pipeline.store.tables import write_stream


class ComputeFormula(ColumnStep[Judged]):
    """It has no asset, since it may come after any: it runs as part of the first that needs it."""

    summary_type, plotted = Judged, True

    def __init__(self, columns: Columns, column: str, signal: FormulaSignal) -> None:
        self.name, self.gives, self._signal = f"signals.{column}", (column,), signal
        givers = (_giver(columns, name, self.name) for name in signal.inputs if name != "tokens")
        steps = tuple(dict.fromkeys(step for step in givers if step is not columns.duplicate_marks))
        self._columns = Columns(columns.duplicate_marks, columns.tokens, steps, "tokens" in signal.inputs)
        super().__init__(columns.duplicate_marks.read, *self._columns.needs)

    def key(self) -> dict[str, Any]:
        return {"signals": {self.gives[0]: self._signal}}

    def run(self, name: str) -> Judged:
        write_stream(self.table(name), self._groups())
        return Judged(name, [])

    def _groups(self) -> Iterator[pa.Table]:
        inputs, term = self._signal.inputs, parse_formula(self._signal.formula)
        for documents in self._columns.blocks(Sampling(), *inputs)():
            if strings := [name for name, column in documents.texts.items() if column.type != pa.null()]:
                raise UserError(f"{self.name}: '{strings[0]}' holds strings, and a formula takes numbers.")
            nothing = np.full(len(documents.keys), np.nan)
            columns = {name: nothing if name in documents.texts else documents[name].astype(float) for name in inputs}
            with np.errstate(all="ignore"):
                values = value_of(term, columns)
            is_known = np.isfinite([values, *columns.values()]).all(0) & (documents.tokens > 0)
            yield pa.table({self.gives[0]: pa.array(values, mask=~is_known)})


def value_of(term: Term, columns: Mapping[str, np.ndarray]) -> Any:
    if isinstance(term, Operation):
        return getattr(np, term.name)(*(value_of(operand, columns) for operand in term.operands))
    return columns[term] if isinstance(term, str) else term


def _giver(columns: Columns, name: str, setting: str) -> ColumnStep:
    """A field counts only if it is written as one, so that a misspelt name fails before anything is read."""
    if (found := columns.find(name)) and found[1].startswith(FIELD) == name.startswith(FIELD):
        return found[0]
    given = [column for step in (columns.duplicate_marks, *columns.steps) for column in step.gives]
    known = list(dict.fromkeys(["tokens", *filter(columns.find, given), *columns.context.sampling.rounds]))
    if "-" in name:
        hint = "A minus needs spaces around it."
    elif nearest := difflib.get_close_matches(name, known, n=1):
        hint = f"Did you mean '{nearest[0]}'?"
    else:
        hint = f"It has {', '.join(known)}. A field of the records is written {FIELD}{name}."
    raise UserError(f"{setting}.formula: '{columns.context.name}' has no column '{name}'. {hint}")
