"""The rules that decide which documents are kept."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from data_pipeline.config.section import Count, CountOrZero, Section

AFTER_SCORING = "bits_per_byte"
"""The one column of `columns` that comes from the model."""
FIELD, SIGNAL = "field:", "signal:"
"""Before a name in `columns`, they choose between the records' own field and curation's signal."""

Share = Annotated[float, Field(ge=0, le=1)]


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


class ColumnBounds(Section):
    min: float | None = None
    """Inclusive."""
    max: float | None = None
    quantiles: Band = (0.0, 1.0)

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        return _ordered(self)


class Gaussian(Section):
    width: PositiveFloat = 1.0
    """The bell's standard deviation, in units of the source's own spread of log perplexity."""


class Sampling(Section):
    drop_duplicates: bool = True
    """Keep only the first of the documents with exactly the same text."""
    length: LengthBounds = LengthBounds()
    columns: dict[str, ColumnBounds | None] = Field(default_factory=dict)
    """Bounds on stored signals and on numeric fields of the records, by name. `null` lifts one for a source."""
    perplexity: PerplexityBounds = PerplexityBounds()
    quantiles: Band = (0.0, 0.8)
    """The band of the source's scored documents to keep, from lowest perplexity to highest."""
    gaussian: Gaussian | None = None
    """Keep documents at random, the likelier the nearer they are to the median perplexity."""
    token_budget: Count | None = None
    """Keep a random sample of at most this many training tokens, for each source."""
    seed: int = 0
    """Seeds every random choice, and the order of the dataset."""

    @field_validator("columns")
    @classmethod
    def _leave_out_perplexity(cls, columns: dict[str, Any]) -> dict[str, Any]:
        if "perplexity" in columns:
            raise ValueError("the model's perplexity has `perplexity` and `quantiles`; a field is `field:perplexity`")
        return columns

    @property
    def bounded(self) -> dict[str, ColumnBounds]:
        """By name, so that the order in which they are written decides nothing."""
        return {name: bounds for name, bounds in sorted(self.columns.items()) if bounds}
