"""Applies the sampling settings to one source's documents. Only a block of them is in memory at a time."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data_pipeline.config.sampling import AFTER_SCORING, ColumnBounds, Sampling
from data_pipeline.selection.budget import within_budget
from data_pipeline.selection.chance import draw
from data_pipeline.selection.documents import Blocks, Documents, kept_values, then
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.summary import Cut
from data_pipeline.store.spill import on_disk

# The interquartile range of a normal distribution, in standard deviations.
NORMAL_IQR = 1.349
QUARTILES = (0.25, 0.5, 0.75)


def screen(blocks: Blocks, rules: Sampling, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """Applies the rules that need no score. What they keep is what gets scored."""
    lengths = _cuts(
        "tokens",
        (Reason.TOO_SHORT, rules.length.min or None, False, "length.min"),
        (Reason.TOO_LONG, rules.length.max, True, "length.max"),
    )
    blocks = then(blocks, lambda documents: _apply(lengths, _sound(documents, rules)))
    bounded = {name: bounds for name, bounds in rules.bounded.items() if name != AFTER_SCORING}
    cuts = [cut for name, bounds in bounded.items() for cut in _column_cuts(blocks, name, bounds, scratch)]

    def step(documents: Documents) -> Documents:
        for name in bounded:
            documents = documents.without(~np.isfinite(documents[name]), Reason.COLUMN_MISSING)
        return _apply(cuts, documents)

    return then(blocks, step), lengths + cuts


def select(blocks: Blocks, rules: Sampling, *, scored: bool, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """The blocks with each record's final reason, and where the cuts fell. Unscored, no rule on perplexity applies."""
    blocks, cuts = screen(blocks, rules, scratch)
    if scored:
        blocks = then(blocks, lambda d: d.without(~np.isfinite(d["perplexity"]), Reason.NON_FINITE_SCORE))
        bounds = rules.bounded.get(AFTER_SCORING)
        later = _column_cuts(blocks, AFTER_SCORING, bounds, scratch) if bounds else []
        with on_disk(kept_values(blocks, "perplexity"), scratch) as values:
            if len(values):
                later += perplexity_cuts(values, rules)
                blocks = then(blocks, partial(_apply, later))
                if rules.gaussian:
                    blocks = then(blocks, partial(_gaussian, _quantiles(values, QUARTILES), rules))
        cuts += later
    if rules.token_budget is not None:
        blocks = within_budget(blocks, rules.token_budget, rules.seed, scratch)
    return blocks, cuts


def perplexity_cuts(scored: np.ndarray, rules: Sampling) -> list[Cut]:
    """`scored` holds the finite perplexities of all the documents that passed `screen`, and is reordered."""
    low, high = rules.quantiles
    at_low, at_high = _quantiles(scored, rules.quantiles)
    return _cuts(
        "perplexity",
        (Reason.PERPLEXITY_LOW, rules.perplexity.min or None, False, "perplexity.min"),
        (Reason.PERPLEXITY_HIGH, rules.perplexity.max, True, "perplexity.max"),
        (Reason.QUANTILE_LOW, at_low if low > 0 else None, False, f"quantile {low:g}"),
        (Reason.QUANTILE_HIGH, at_high if high < 1 else None, True, f"quantile {high:g}"),
    )


def gaussian_bands(quartiles: np.ndarray, keys: np.ndarray, rules: Sampling) -> tuple[np.ndarray, np.ndarray]:
    """For each document, the perplexities between which its own random draw keeps it.

    That keeps a document with probability exp(-z**2 / 2), where z is its log perplexity's distance from the median.
    """
    assert rules.gaussian
    first, median, third = quartiles
    deviation = rules.gaussian.width * np.log(third / first) / NORMAL_IQR
    factor = np.exp(deviation * np.sqrt(-2 * np.log1p(-draw(keys, rules.seed, "gaussian"))))
    return median / factor, median * factor


def _sound(documents: Documents, rules: Sampling) -> Documents:
    """Without what reading, tokenizing and curation rule out."""
    if not rules.drop_duplicates:
        documents = replace(documents, reasons=documents.reasons * (documents.reasons != Reason.DUPLICATE))
    documents = documents.without(documents.tokens == 0, Reason.EMPTY)
    return documents if documents.curated is None else documents.without(documents.curated != 0, documents.curated)


def _column_cuts(blocks: Blocks, name: str, bounds: ColumnBounds, scratch: Path | None) -> list[Cut]:
    (low, high), at_low, at_high = bounds.quantiles, None, None
    if low > 0 or high < 1:
        with on_disk(kept_values(blocks, name), scratch) as values:
            if len(values):
                at_low, at_high = _quantiles(values, bounds.quantiles)
    return _cuts(
        name,
        (Reason.COLUMN_LOW, bounds.min, False, f"{name}.min"),
        (Reason.COLUMN_HIGH, bounds.max, True, f"{name}.max"),
        (Reason.COLUMN_LOW, at_low if low > 0 else None, False, f"{name}, quantile {low:g}"),
        (Reason.COLUMN_HIGH, at_high if high < 1 else None, True, f"{name}, quantile {high:g}"),
    )


def _quantiles(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """In place, so that values in a mapped file stay there."""
    return np.quantile(values, shares, overwrite_input=True)


def _cuts(column: str, *candidates: tuple[Reason, float | None, bool, str]) -> list[Cut]:
    return [
        Cut(reason.label, column, float(value), drops_above, setting)
        for reason, value, drops_above, setting in candidates
        if value is not None
    ]


def _apply(cuts: list[Cut], documents: Documents) -> Documents:
    for cut in cuts:
        reason, values = Reason[cut.reason.upper()], documents[cut.column]
        below = values <= cut.value if reason == Reason.PERPLEXITY_LOW else values < cut.value
        documents = documents.without(values > cut.value if cut.drops_above else below, reason)
    return documents


def _gaussian(quartiles: np.ndarray, rules: Sampling, documents: Documents) -> Documents:
    low, high = gaussian_bands(quartiles, documents.keys, rules)
    return documents.without((documents["perplexity"] < low) | (documents["perplexity"] > high), Reason.GAUSSIAN)
