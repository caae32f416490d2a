"""Finds a source's columns by name, whichever step gives them, and lays them before the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.config.sampling import FIELD, SIGNAL, Round, Sampling
from data_pipeline.errors import UserError
from data_pipeline.selection.documents import Blocks, Documents
from data_pipeline.selection.reasons import KEPT, MEANINGS, Fault, in_order, numbered
from data_pipeline.selection.rules import screen
from data_pipeline.stages.text.column_steps import DROP_REASON, ColumnStep
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.text.tokenize import Tokenize
from data_pipeline.store.tables import side_by_side


@dataclass(frozen=True)
class Columns:
    duplicate_marks: MarkDuplicates
    tokens: Tokenize
    steps: tuple[ColumnStep, ...] = ()
    """The others, in the order in which their reasons apply."""
    has_lengths: bool = True
    """Without them, every text counts as one token."""
    round: Round = Round.END
    """The rules of the rounds before this one are those that apply."""

    def plus(self, *steps: ColumnStep) -> "Columns":
        return replace(self, steps=(*self.steps, *steps))

    @property
    def context(self) -> TextContext:
        return self.duplicate_marks.context

    @property
    def needs(self) -> tuple[ColumnStep, ...]:
        """The steps that a step which reads these columns needs."""
        return self.duplicate_marks, *([self.tokens] if self.has_lengths else []), *self.steps

    @cached_property
    def meanings(self) -> dict[str, str]:
        return {name: meaning for step in self.steps for name, meaning in step.reasons.items()} | MEANINGS

    def find(self, name: str) -> tuple[ColumnStep, str] | None:
        """The step that gives the column which a rule calls `name`, and what that step calls it."""
        for column in (name.removeprefix(SIGNAL), FIELD + name):
            for step in (self.duplicate_marks, *self.steps):
                if column in step.gives and name not in step.only_as_signal:
                    return step, column
        return None

    def before(self, round_: Round) -> "Columns":
        """What decides which documents reach a round: the steps that drop records, or that an earlier rule names."""
        ruled = [giver[0] for name in self.context.sampling.before(round_).named if (giver := self.find(name))]
        return replace(self, steps=tuple(step for step in self.steps if step.reasons or step in ruled), round=round_)

    def without_unruled_lengths(self) -> "Columns":
        """For a step that need not wait for tokenizing. A text without tokens has no part in quantiles."""
        rules = self.context.sampling.before(self.round)
        are_used = rules.length.min or rules.length.max or "tokens" in rules.named or rules.bands
        return replace(self, has_lengths=bool(are_used))

    @property
    def rules(self) -> Sampling:
        return self.context.rules.before(self.round)

    def rules_key(self) -> dict[str, Any]:
        return self.context.rules_key(self.round)

    def screened(self, rules: Sampling | None = None) -> Blocks:
        """After the rules that need no language model."""
        rules = rules or self.rules
        return screen(self.blocks(rules), rules, self.context.output.staging)[0]

    def blocks(self, rules: Sampling, *also: str) -> Blocks:
        """The records in blocks, with the columns that the rules name and those in `also`."""
        givers = {name: at for name in (*rules.named, *also) if (at := self.find(name))}
        return lambda: self._blocks(rules, givers)

    def _blocks(self, rules: Sampling, givers: dict[str, tuple[ColumnStep, str]]) -> Iterator[Documents]:
        judges, names = [step for step in self.steps if step.reasons], in_order(self.meanings)
        wanted: dict[ColumnStep, dict[str, str]] = {step: {DROP_REASON: f"verdict {step.name}"} for step in judges}
        for step, column in givers.values():
            wanted.setdefault(step, {})[column] = f"column {column}"
        streams = [_renamed(step, columns) for step, columns in wanted.items()]
        streams += [self.tokens.groups()] if self.has_lengths else []
        start, frame = 0, self.tokens.frame if self.has_lengths else 0
        for group in side_by_side(self.duplicate_marks.groups(["fault", "key", "first"]), *streams):
            faults = group["fault"].to_numpy()
            lengths = group["length"].to_numpy() if self.has_lengths else np.ones(len(group), np.int32)
            has_text = (lengths > 0) & ((faults == KEPT) | (faults == Fault.DUPLICATE))
            verdicts: dict[bool, np.ndarray] = {}
            for step in reversed(judges):
                step_reasons = numbered(group[f"verdict {step.name}"], names)
                verdicts[step.judges_last] = np.where(step_reasons, step_reasons, verdicts.get(step.judges_last, KEPT))
            values = {name: group[f"column {column}"] for name, (_, column) in givers.items()}
            texts = {name: column for name, column in values.items() if self._is_looked_up(name, column.type, rules)}
            yield Documents(
                reasons=faults,
                tokens=np.where(has_text, lengths + frame, 0),
                keys=group["key"].to_numpy(),
                columns={name: _numbers(column) for name, column in values.items() if name not in texts},
                texts=texts,
                names=names,
                verdicts=verdicts.get(False),
                late_verdicts=verdicts.get(True),
                originals=group["first"].to_numpy(),
                start=start,
            )
            start += len(group)

    def _is_looked_up(self, name: str, kind: pa.DataType, rules: Sampling) -> bool:
        """Whether a column stays in Arrow's form, as strings must. Raises if its rule cannot apply to it."""
        rule, start = rules.bounded.get(name), f"sampling.columns: '{name}' of '{self.context.name}' holds"
        if rule and kind == pa.null():
            raise UserError(f"{start} no value for any record.")
        if rule and rule.needs_numbers and kind == pa.string():
            raise UserError(f"{start} strings, so its rule can have only `in` and `not_in`.")
        is_a_label = not rule.needs_numbers if rule else name in rules.named  # It is in a list, or names a group.
        return kind in (pa.string(), pa.null()) or (is_a_label and kind == pa.int64())


def _renamed(step: ColumnStep, columns: dict[str, str]) -> Iterator[pa.Table]:
    return (
        group.rename_columns([columns[name] for name in group.column_names]) for group in step.groups(list(columns))
    )


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    """NaN for null. Whole numbers stay as they are if they can."""
    return (column.cast(pa.int8()) if column.type == pa.bool_() else column).to_numpy()
