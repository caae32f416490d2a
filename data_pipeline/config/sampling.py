"""The rules that decide which documents are kept."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from data_pipeline.config.section import Count, CountOrZero, Section

Share = Annotated[float, Field(ge=0, le=1)]


class LengthBounds(Section):
    min: CountOrZero | None = None
    """Fewest training tokens, BOS and EOD included; inclusive."""
    max: Count | None = None
    """Most training tokens; inclusive."""

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self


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


class Gaussian(Section):
    width: PositiveFloat = 1.0
    """The bell's standard deviation, in units of the source's own spread of log perplexity."""


class Sampling(Section):
    drop_duplicates: bool = True
    """Keep only the first of the documents with exactly the same text."""
    length: LengthBounds = LengthBounds()
    perplexity: PerplexityBounds = PerplexityBounds()
    quantiles: tuple[Share, Share] = (0.0, 0.8)
    """The band of the source's scored documents to keep, from lowest perplexity to highest."""
    gaussian: Gaussian | None = None
    """Keep documents at random, the likelier the nearer they are to the median perplexity."""
    token_budget: Count | None = None
    """Keep a random sample of at most this many training tokens, for each source."""
    seed: int = 0
    """Seeds every random choice, and the order of the dataset."""

    @model_validator(mode="after")
    def _has_a_band(self) -> Self:
        if self.quantiles[0] >= self.quantiles[1]:
            raise ValueError(f"quantiles must be [low, high] with low below high, not {list(self.quantiles)}")
        return self
