"""The `blend` section: how many tokens a training run draws, and how often it may pass over a source."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, get_args

from pydantic import PositiveFloat

from data_pipeline.config.section import Count, Section
from data_pipeline.errors import UserError

Split = Literal["train", "valid", "test"]
SPLITS: tuple[str, ...] = get_args(Split)


class Blending(Section):
    token_budget: Count | None = None
    """Tokens that training draws in all. Default: as many as the training sources hold."""
    max_epochs: PositiveFloat | None = None
    """The most passes over any one source. What a source cannot give is drawn from the others."""


def shares_in(split: object) -> list[str]:
    """The numbers of a split such as `98,1,1`, or of a list of them. Raises ValueError.

    None is spelled with an exponent, which Megatron would take for a further share.
    """
    if isinstance(split, list | tuple):
        shares = [re.sub(r"^\d+\.?\d*e-\d\d?$", lambda small: f"{Decimal(small[0]):f}", str(share)) for share in split]
    else:
        shares = re.split(r"\s*[,/\s]\s*", str(split).strip().rstrip(",/"))
    numbers = all(re.fullmatch(r"\d+\.?\d*|\.\d+", share) for share in shares)
    if not (numbers and len(shares) <= 3 and any(map(float, shares))):
        raise ValueError(f"expected up to three shares, such as 98,1,1, not '{split}'")
    return shares


def limit_of(tokens: int, max_epochs: float | None) -> float:
    """The most that a source of `tokens` may give."""
    return math.inf if max_epochs is None else max_epochs * tokens


def capped(shares: Sequence[float], budget: float, limits: Sequence[float], asker: str) -> list[float]:
    """`shares`, but what a source cannot give within its limit is divided among the others, in their proportions."""
    most = sum(limit for share, limit in zip(shares, limits, strict=True) if share)
    if budget > most:
        raise UserError(
            f"{asker} asks for {budget:,.0f} tokens, and max_epochs allows {math.floor(most):,}. "
            "Ask for fewer, raise max_epochs, or add data."
        )
    result, free = list(shares), set(range(len(shares)))
    while full := {number for number in free if result[number] * budget > limits[number]}:
        free -= full
        for number in full:
            result[number] = limits[number] / budget
        left = 1 - math.fsum(share for number, share in enumerate(result) if number not in free)
        asked = math.fsum(shares[number] for number in free)
        for number in free:
            result[number] = left * shares[number] / asked if asked else 0.0
    return result
