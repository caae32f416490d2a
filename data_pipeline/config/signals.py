"""The kinds of `signals`: columns from a model, from the user's own code, or from other columns."""

import difflib
import re
from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from data_pipeline.config.formula import columns_in, parse_formula
from data_pipeline.config.models import LanguageModel, Precision
from data_pipeline.config.sampling import OF_A_MODEL, SIGNAL, Round, round_of
from data_pipeline.config.section import Count, Location, Names, Section

Anchor = Callable[[str], str]
FASTTEXT_ENDINGS = (".bin", ".ftz")


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w-]{0,59}", name):
        raise ValueError(f"'{name}' cannot name a signal: use letters, digits, - and _, with a letter first")
    return name


SignalName = Annotated[str, AfterValidator(_is_a_name)]


class _Signal(Section):
    round: ClassVar[Round] = Round.CHEAP

    def columns(self, name: str) -> list[str]:
        """The columns that it gives under this name."""
        return [name]

    @property
    def inputs(self) -> list[str]:
        """The columns that it is computed from."""
        return []

    def anchored(self, absolute: Anchor, local_or_hub: Anchor) -> Self:
        return self


class FunctionSignal(_Signal):
    function: str
    """`FILE.py:FUNCTION`. It gets a record as a mapping, and returns a number, a boolean, a string or None."""
    batched: bool = False
    """The function gets an Arrow table of records instead, and returns an array."""
    files: Names = ()
    """Files of data that the function reads. Changing one computes the column again."""

    @field_validator("function")
    @classmethod
    def _names_a_file_and_a_function(cls, given: str) -> str:
        file, _, name = given.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()) or "://" in file:
            raise ValueError(f"expected a local file and a function in it, such as rules.py:link_share, not '{given}'")
        return given

    def anchored(self, absolute: Anchor, local_or_hub: Anchor) -> Self:
        return self.model_copy(update={"function": absolute(self.function), "files": tuple(map(absolute, self.files))})


class ModelSignal(LanguageModel, _Signal):
    round = Round.LANGUAGE_MODELS

    def columns(self, name: str) -> list[str]:
        return [f"{name}.{column}" for column in OF_A_MODEL]

    def anchored(self, absolute: Anchor, local_or_hub: Anchor) -> Self:
        return self.model_copy(update={"model": local_or_hub(self.model)})


class ClassifierSignal(_Signal):
    round = Round.CLASSIFIERS

    classifier: Location
    """A `transformers` sequence classifier or regressor: a Hugging Face name or a folder."""
    revision: str | None = None
    label: str | None = None
    """The class whose probability is the column. A model with one output needs none."""
    window: Annotated[int, Field(ge=8)] | None = None
    """Tokens in one pass of the model. Default: as many as it can read."""
    average: bool = False
    """Read the whole document, and take the mean over its windows. Otherwise only the first is read."""
    precision: Precision = "auto"

    def anchored(self, absolute: Anchor, local_or_hub: Anchor) -> Self:
        return self.model_copy(update={"classifier": local_or_hub(self.classifier)})


class FastTextSignal(_Signal):
    round = Round.WORD_MODELS

    fasttext: Location
    """A fastText classifier: a local file, or a Hugging Face name."""
    file: str | None = None
    """Which file of a Hugging Face repository that has several."""
    revision: str | None = None
    label: str | None = None
    """The class whose probability is the column."""

    @model_validator(mode="after")
    def _is_one_file(self) -> Self:
        if "://" in self.fasttext or (self.file and self.fasttext.endswith(FASTTEXT_ENDINGS)):
            raise ValueError("`fasttext` is a local file, or a Hugging Face name that may have a `file` beside it")
        return self

    def anchored(self, absolute: Anchor, local_or_hub: Anchor) -> Self:
        anchor = absolute if self.fasttext.endswith(FASTTEXT_ENDINGS) else local_or_hub
        return self.model_copy(update={"fasttext": anchor(self.fasttext)})


class ResemblesSignal(_Signal):
    round = Round.WORD_MODELS

    resembles: str
    """The source whose documents are the good examples."""
    documents: Annotated[Count, Field(ge=100, le=200_000)] = 20_000
    """The most documents of each of the two sources to learn from."""
    seed: int = 0
    """Seeds the choice of those documents, and the learning."""


class FormulaSignal(_Signal):
    formula: str
    """Arithmetic over columns."""

    @field_validator("formula")
    @classmethod
    def _can_be_read(cls, given: str) -> str:
        parse_formula(given)
        return given

    @property
    def inputs(self) -> list[str]:
        return columns_in(parse_formula(self.formula))


KINDS: dict[str, type[_Signal]] = {
    "function": FunctionSignal,
    "model": ModelSignal,
    "classifier": ClassifierSignal,
    "fasttext": FastTextSignal,
    "resembles": ResemblesSignal,
    "formula": FormulaSignal,
}


def _of_its_kind(given: Any) -> Any:
    if isinstance(given, _Signal):
        return given
    keys = list(map(str, given)) if isinstance(given, dict) else []
    if len(kinds := [key for key in keys if key in KINDS]) > 1:
        raise ValueError(f"a signal is of one kind, but this has both `{kinds[0]}` and `{kinds[1]}`")
    if not kinds:
        nearest = [kind for key in keys for kind in difflib.get_close_matches(key, KINDS, 1, 0.7)]
        hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
        raise ValueError(f"expected settings that have one of {', '.join(KINDS)}{hint}")
    return KINDS[kinds[0]].model_validate(given)


Signal = Annotated[
    FunctionSignal | ModelSignal | ClassifierSignal | FastTextSignal | ResemblesSignal | FormulaSignal,
    BeforeValidator(_of_its_kind),
]


def inputs_first(signals: Mapping[str, Signal]) -> dict[str, Signal]:
    """The signals, each after those that it is computed from, and otherwise by name."""
    needs = {
        name: sorted(set(map(signal_in, signal.inputs)) & set(signals)) for name, signal in sorted(signals.items())
    }
    try:
        return {name: signals[name] for name in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        raise ValueError(f"signals: a formula needs itself: {' needs '.join(reversed(error.args[1]))}") from None


def signal_in(column: str) -> str:
    """The name of the signal that would give this column."""
    return column.removeprefix(SIGNAL).partition(".")[0]


def rounds_of(signals: Mapping[str, Signal]) -> dict[str, Round]:
    """The round of each of their columns. That of a formula is its last input's, and `signals` has those first."""
    rounds: dict[str, Round] = {}
    for name, signal in signals.items():
        last = max([signal.round, *(round_of(column, rounds) for column in signal.inputs)])
        rounds |= dict.fromkeys(signal.columns(name), last)
    return rounds
