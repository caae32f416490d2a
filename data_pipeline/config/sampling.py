"""The rules that decide which documents are kept."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from data_pipeline.config.section import Section


def _parse_count(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("expected a count such as 10B, 500M or 1_000_000")
    if not isinstance(given, str):
        return given
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMBT]?)", given.strip().replace("_", "").upper())
    if not match:
        raise ValueError(f"expected a count such as 10B, 500M or 1_000_000, not '{given}'")
    return Decimal(match[1]) * 1000 ** ["", "K", "M", "B", "T"].index(match[2])


Count = Annotated[PositiveInt, BeforeValidator(_parse_count)]
Share = Annotated[float, Field(ge=0, le=1)]


class LengthBounds(Section):
    min: NonNegativeInt | None = None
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
        if self.min is not None and self.max is not None and self.min >= self.max:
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

    def overridden(self, by: "Sampling") -> "Sampling":
        """These rules, with the keys that `by` states in place of their own."""
        merged = self.model_dump()
        for key, value in by.model_dump(exclude_unset=True).items():
            nested = isinstance(value, dict) and isinstance(merged[key], dict)
            merged[key] = merged[key] | value if nested else value
        return Sampling.model_validate(merged)
