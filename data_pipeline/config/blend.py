"""The `blend` section: how many tokens a training run draws, and how often it may pass over a source."""

from typing import Literal, get_args

from pydantic import PositiveFloat

from data_pipeline.config.section import Count, Section

Split = Literal["train", "valid", "test"]
SPLITS: tuple[str, ...] = get_args(Split)


class Blending(Section):
    token_budget: Count | None = None
    """Tokens that training draws in all. Default: as many as the training sources hold."""
    max_epochs: PositiveFloat | None = None
    """The most passes over any one source. What a source cannot give is drawn from the others."""
