"""The rules that decide which documents are kept."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PrivateAttr,
    field_validator,
    model_validator,
)

from data_pipeline.config.section import Count, CountOrZero, Section

OF_A_MODEL = ("perplexity", "bits_per_byte")
"""The columns of a language model that rules and formulas can name."""
FIELD, SIGNAL = "field:", "signal:"
"""Before a name in `columns`, they choose between the records' own field and a stored signal."""

Share = Annotated[float, Field(ge=0, le=1)]


class Round(IntEnum):
    """Columns are computed and judged cheapest first. Each round sees only the documents that the earlier ones keep."""

    CHEAP = 0
    WORD_MODELS = 1
    CLASSIFIERS = 2
    LANGUAGE_MODELS = 3
    END = 4


LATER_ROUNDS = Round.WORD_MODELS, Round.CLASSIFIERS, Round.LANGUAGE_MODELS
LAST_ROUND = "last_round"
"""The column of the per-document table that says how many rounds a record took part in."""


def round_of(column: str, of_signals: Mapping[str, Round]) -> Round:
    column = column.removeprefix(SIGNAL)
    return Round.LANGUAGE_MODELS if column in OF_A_MODEL else of_signals.get(column, Round.CHEAP)


def _ordered(bounds: Any) -> Any:
    if bounds.min is not None and bounds.max is not None and bounds.min > bounds.max:
        raise ValueError(f"min ({bounds.min}) is above max ({bounds.max})")
    return bounds


def _is_a_band(band: tuple[float, float]) -> tuple[float, float]:
    if band[0] >= band[1]:
        raise ValueError(f"quantiles must be [low, high] with low below high, not {list(band)}")
    return band


class LengthBounds(Section):
    min: CountOrZero | None = None
    """Fewest training tokens, BOS and EOD included; inclusive."""
    max: Count | None = None
    """Most training tokens; inclusive."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        return _ordered(self)


class PerplexityBounds(Section):
    min: Annotated[float, Field(ge=0)] | None = 1.1
    """Drop documents of this perplexity or less."""
    max: PositiveFloat | None = None
    """Drop documents above this perplexity."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        # A source's override may leave `min` to the top level; it is checked again once merged.
        if "min" in self.model_fields_set and self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min}) is not below max ({self.max})")
        return self


Band = Annotated[tuple[Share, Share], AfterValidator(_is_a_band)]


def _list_or_file(given: Any) -> tuple[str, ...] | str | None:
    """Values are held as text, as the settings file gives them, until the column says what they are."""
    if given is None or isinstance(given, str):
        return given
    if not isinstance(given, list | tuple) or not all(isinstance(value, str | int | float) for value in given):
        raise ValueError("expected a list of words, numbers or booleans, such as [en, de], or the path of a file")
    return tuple(map(str, given))


Listed = Annotated[tuple[str, ...] | str | None, BeforeValidator(_list_or_file)]


class Banded(Section):
    quantiles: Band = (0.0, 1.0)
    by: str | None = None
    """Take the quantiles within each group of documents that have the same value in this column."""
    weight: Literal["documents", "tokens"] = "documents"
    """What the quantiles are shares of."""

    @property
    def has_band(self) -> bool:
        return self.quantiles != (0, 1)

    @property
    def is_plain(self) -> bool:
        """Whether its quantiles, if any, are those of all documents, each counted once."""
        return not self.has_band or (self.by is None and self.weight == "documents")


class ColumnBounds(Banded):
    min: float | None = None
    """Inclusive."""
    max: float | None = None
    in_: Listed = Field(default=None, alias="in")
    """The values to keep: a list, or a file with one on each line."""
    not_in: Listed = None
    """The values to drop, likewise."""

    @property
    def lists(self) -> dict[str, tuple[str, ...] | str]:
        """The lists `in` and `not_in` that are set, by attribute."""
        return {side: given for side in ("in_", "not_in") if (given := getattr(self, side)) is not None}

    @property
    def needs_numbers(self) -> bool:
        return not self.lists or (self.min, self.max, self.quantiles) != (None, None, (0, 1))

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        return _ordered(self)


class Gaussian(Section):
    width: PositiveFloat = 1.0
    """The bell's standard deviation, in units of the source's own spread of log perplexity."""


def _null_lifts_bounds(given: Any) -> Any:
    return {"min": None, "max": None} if given is None else given


class Sampling(Banded):
    drop_duplicates: bool = True
    """Keep only the first of the documents with exactly the same text."""
    length: Annotated[LengthBounds, BeforeValidator(_null_lifts_bounds)] = LengthBounds()
    columns: dict[str, ColumnBounds | None] | None = Field(default_factory=dict)
    """Rules on stored signals and on fields of the records, by name. `null` lifts one, or all."""
    perplexity: PerplexityBounds = PerplexityBounds()
    quantiles: Band = (0.0, 0.8)
    """The band of the source's scored documents to keep, from lowest perplexity to highest."""
    gaussian: Gaussian | None = None
    """Keep documents at random, the likelier the nearer they are to the median perplexity."""
    token_budget: Count | None = None
    """Keep a random sample of at most this many training tokens, for each source."""
    seed: int = 0
    """Seeds every random choice, and the order of the dataset."""
    _rounds: dict[str, Round] = PrivateAttr(default_factory=dict)
    _is_scored: bool = PrivateAttr(default=True)

    @field_validator("columns")
    @classmethod
    def _leave_out_perplexity(cls, columns: dict[str, Any] | None) -> dict[str, Any] | None:
        if columns and "perplexity" in columns:
            raise ValueError("the model's perplexity has `perplexity` and `quantiles`; a field is `field:perplexity`")
        if columns and columns.get("bits_per_byte") and columns["bits_per_byte"].lists:
            raise ValueError("bits_per_byte takes min, max and quantiles, but no list")
        return columns

    @property
    def bounded(self) -> dict[str, ColumnBounds]:
        """By name, so that the order in which they are written decides nothing."""
        return {name: bounds for name, bounds in sorted((self.columns or {}).items()) if bounds}

    @property
    def bands(self) -> list[Banded]:
        """The rules that have quantiles, that on perplexity included unless scoring is off."""
        return [rule for rule in (*self.bounded.values(), *[self] * self._is_scored) if rule.has_band]

    @property
    def named(self) -> list[str]:
        """The columns that the rules are on, or group by."""
        return list(dict.fromkeys([*self.bounded, *(rule.by for rule in self.bands if rule.by)]))

    @property
    def rounds(self) -> dict[str, Round]:
        """The round of each column of the source's `signals`."""
        return self._rounds

    def in_rounds(self, rounds: Mapping[str, Round], *, scored: bool = True) -> Self:
        """These rules, for a source whose signals have these rounds."""
        rules = self.model_copy()
        rules._rounds, rules._is_scored = dict(rounds), scored
        return rules

    def of_round(self, round_: Round) -> dict[str, ColumnBounds]:
        return {name: rule for name, rule in self.bounded.items() if round_of(name, self._rounds) == round_}

    def before(self, round_: Round) -> Self:
        """These settings, without the rules on columns of this round and later ones, or a band of perplexity."""
        columns = {name: rule for name, rule in self.bounded.items() if round_of(name, self._rounds) < round_}
        return self if round_ == Round.END else self.model_copy(update={"columns": columns, "quantiles": (0.0, 1.0)})

    def without_rules(self) -> "Sampling":
        """Keeps every document, but for exact duplicates if these settings drop them."""
        keep_all = {"perplexity": {"min": None}, "quantiles": (0, 1)}
        return Sampling.model_validate(keep_all | self.model_dump(include={"drop_duplicates", "seed"}))

    def with_list_files(self, change: Callable[[str], str | tuple[str, ...]]) -> Self:
        """These settings, with `change(path)` in place of the path of each list of `in` and `not_in`."""
        columns = dict(self.columns or {})
        for name, rule in self.bounded.items():
            files = {side: change(given) for side, given in rule.lists.items() if isinstance(given, str)}
            columns[name] = rule.model_copy(update=files)
        return self.model_copy(update={"columns": columns}) if columns else self
