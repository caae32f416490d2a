"""Applies the sampling settings to one source's documents."""

from dataclasses import dataclass

import numpy as np

from data_pipeline.config.sampling import Sampling
from data_pipeline.selection.chance import draw, shuffled
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.summary import Cut

# The interquartile range of a normal distribution, in standard deviations.
NORMAL_IQR = 1.349


@dataclass(frozen=True)
class Documents:
    """One element for each record read."""

    faults: np.ndarray
    """uint8 `Reason`: what reading found, duplicates included."""
    tokens: np.ndarray
    """Training tokens, BOS and EOD included; 0 for a text that gives none."""
    keys: np.ndarray
    """uint64, from `document_keys`."""


def screen(documents: Documents, rules: Sampling) -> np.ndarray:
    """The reasons that need no score. What they leave is what gets scored."""
    reasons = documents.faults.copy()
    if not rules.drop_duplicates:
        reasons[reasons == Reason.DUPLICATE] = Reason.KEPT
    _drop(reasons, documents.tokens == 0, Reason.EMPTY)
    if rules.length.min is not None:
        _drop(reasons, documents.tokens < rules.length.min, Reason.TOO_SHORT)
    if rules.length.max is not None:
        _drop(reasons, documents.tokens > rules.length.max, Reason.TOO_LONG)
    return reasons


def select(documents: Documents, perplexity: np.ndarray | None, rules: Sampling) -> tuple[np.ndarray, list[Cut]]:
    """Each record's `Reason`, and where the cuts fell. Without scores, the rules on perplexity do not apply."""
    reasons = screen(documents, rules)
    cuts = [
        Cut(reason.label, "tokens", bound, reason == Reason.TOO_LONG, f"length.{side}")
        for reason, side, bound in (
            (Reason.TOO_SHORT, "min", rules.length.min),
            (Reason.TOO_LONG, "max", rules.length.max),
        )
        if bound
    ]
    if perplexity is not None:
        _drop(reasons, ~np.isfinite(perplexity), Reason.NON_FINITE_SCORE)
        if len(scored := perplexity[reasons == Reason.KEPT]):
            for cut in perplexity_cuts(scored, rules):
                reason = Reason[cut.reason.upper()]
                below = perplexity <= cut.value if reason == Reason.PERPLEXITY_LOW else perplexity < cut.value
                _drop(reasons, perplexity > cut.value if cut.drops_above else below, reason)
                cuts.append(cut)
            if rules.gaussian:
                low, high = gaussian_bands(scored, documents.keys, rules)
                _drop(reasons, (perplexity < low) | (perplexity > high), Reason.GAUSSIAN)
    if rules.token_budget is not None:
        order = shuffled(np.flatnonzero(reasons == Reason.KEPT), documents.keys, rules.seed, "budget")
        reasons[_over_budget(order, documents.tokens, rules.token_budget)] = Reason.TOKEN_BUDGET
    return reasons, cuts


def perplexity_cuts(scored: np.ndarray, rules: Sampling) -> list[Cut]:
    """`scored` holds the finite perplexities of all the documents that passed `screen`."""
    low, high = rules.quantiles
    at_low, at_high = np.quantile(scored, rules.quantiles)
    candidates = (
        (Reason.PERPLEXITY_LOW, rules.perplexity.min or None, False, "perplexity.min"),
        (Reason.PERPLEXITY_HIGH, rules.perplexity.max, True, "perplexity.max"),
        (Reason.QUANTILE_LOW, at_low if low > 0 else None, False, f"quantile {low:g}"),
        (Reason.QUANTILE_HIGH, at_high if high < 1 else None, True, f"quantile {high:g}"),
    )
    return [
        Cut(reason.label, "perplexity", float(value), drops_above, setting)
        for reason, value, drops_above, setting in candidates
        if value is not None
    ]


def gaussian_bands(scored: np.ndarray, keys: np.ndarray, rules: Sampling) -> tuple[np.ndarray, np.ndarray]:
    """For each document, the perplexities between which its own random draw keeps it.

    That keeps a document with probability exp(-z**2 / 2), where z is its log perplexity's distance from the median.
    """
    assert rules.gaussian
    first, median, third = np.quantile(scored, [0.25, 0.5, 0.75])
    deviation = rules.gaussian.width * np.log(third / first) / NORMAL_IQR
    factor = np.exp(deviation * np.sqrt(-2 * np.log1p(-draw(keys, rules.seed, "gaussian"))))
    return median / factor, median * factor


def _over_budget(order: np.ndarray, tokens: np.ndarray, budget: int) -> np.ndarray:
    """Documents are taken in `order`. One that does not fit is passed over, so that a book cannot end the draw."""
    fit = int(np.searchsorted(np.cumsum(tokens[order], dtype=np.int64), budget, "right"))
    room, rest = budget - int(tokens[order[:fit]].sum(dtype=np.int64)), order[fit:]
    over = np.ones(len(rest), bool)
    candidates = np.arange(len(rest))
    while len(candidates := candidates[tokens[rest[candidates]] <= room]):
        ends = np.cumsum(tokens[rest[candidates]], dtype=np.int64)
        fit = int(np.searchsorted(ends, room, "right"))
        over[candidates[:fit]] = False
        room, candidates = room - int(ends[fit - 1]), candidates[fit:]
    return rest[over]


def _drop(reasons: np.ndarray, where: np.ndarray, reason: Reason) -> None:
    reasons[where & (reasons == Reason.KEPT)] = reason
