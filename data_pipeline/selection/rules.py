"""Applies the sampling settings to one source's documents. Only a block of them is in memory at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.config.sampling import AFTER_SCORING, ColumnBounds, Sampling
from data_pipeline.selection.budget import within_budget
from data_pipeline.selection.documents import Blocks, Documents, kept_values, then, with_delegates
from data_pipeline.selection.hashing import draw
from data_pipeline.selection.lists import Listed
from data_pipeline.selection.reasons import KEPT, Fault
from data_pipeline.selection.summary import Cut
from data_pipeline.store.spill import on_disk

# The interquartile range of a normal distribution, in standard deviations.
NORMAL_IQR = 1.349
QUARTILES = (0.25, 0.5, 0.75)


def screen(blocks: Blocks, rules: Sampling, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """Applies the rules that need no score. What they keep is what gets scored."""
    lengths = _cuts(
        "tokens",
        ("too_short", rules.length.min or None, False, "length.min"),
        ("too_long", rules.length.max, True, "length.max"),
    )
    unscreened = blocks if rules.drop_duplicates else then(blocks, _with_copies)
    blocks = then(unscreened, lambda documents: _apply(lengths, _sound(documents)))
    bounded = {name: bounds for name, bounds in rules.bounded.items() if name != AFTER_SCORING}
    cuts = [cut for name, bounds in bounded.items() for cut in _column_cuts(blocks, name, bounds, scratch)]
    apply_columns = _column_rules(bounded, cuts)
    if rules.drop_duplicates and bounded:
        blocks = partial(_first_copy_to_pass, unscreened, lambda d: apply_columns(_apply(lengths, _sound(d))), scratch)
    else:
        blocks = then(blocks, apply_columns)
    return then(blocks, lambda documents: _judged(documents, documents.late_verdicts)), lengths + cuts


def select(blocks: Blocks, rules: Sampling, *, scored: bool, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """The blocks with each record's final reason, and where the cuts fell. Unscored, no rule on perplexity applies."""
    blocks, cuts = screen(blocks, rules, scratch)
    if scored:
        blocks = then(blocks, lambda d: d.without(~np.isfinite(d["perplexity"]), "non_finite_score"))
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
        ("perplexity_low", rules.perplexity.min or None, False, "perplexity.min"),
        ("perplexity_high", rules.perplexity.max, True, "perplexity.max"),
        ("quantile_low", at_low if low > 0 else None, False, f"quantile {low:g}"),
        ("quantile_high", at_high if high < 1 else None, True, f"quantile {high:g}"),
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


def _with_copies(documents: Documents) -> Documents:
    return replace(documents, reasons=documents.reasons * (documents.reasons != Fault.DUPLICATE))


def _sound(documents: Documents) -> Documents:
    """The documents without what reading, tokenizing and the steps rule out."""
    return _judged(documents.without(documents.tokens == 0, "empty"), documents.verdicts)


def _judged(documents: Documents, verdicts: np.ndarray | None) -> Documents:
    return documents if verdicts is None else documents.without(verdicts != KEPT, verdicts)


def _column_rules(bounded: dict[str, ColumnBounds], cuts: list[Cut]) -> Callable[[Documents], Documents]:
    lists = [(name, side, Listed(name, given)) for name, rule in bounded.items() for side, given in rule.lists.items()]

    def apply(documents: Documents) -> Documents:
        values: dict[str, Any] = {
            name: documents.texts[name] if name in documents.texts else documents[name] for name in bounded
        }
        for name, rule in bounded.items():
            if rule.needs_numbers or rule.in_ is not None:  # No value is in `not_in` where there is none.
                known = values[name].is_valid().to_numpy() if name in documents.texts else ~np.isnan(values[name])
                documents = documents.without(~known, "column_missing")
        documents = _apply(cuts, documents)
        for name, side, listed in lists:
            documents = documents.without(listed.holds(values[name]) == (side == "not_in"), "column_excluded")
        return documents

    return apply


def _first_copy_to_pass(
    blocks: Blocks, apply: Callable[[Documents], Documents], scratch: Path | None
) -> Iterator[Documents]:
    """Copies of a text can differ in their fields, so the one that stays is the first that the rules keep."""
    for documents, delegates in with_delegates((apply(_with_copies(block)) for block in blocks()), scratch):
        is_copy = documents.is_copy & (documents.records != delegates)
        yield replace(documents, reasons=np.where(is_copy, Fault.DUPLICATE, documents.reasons).astype(np.uint8))


def _column_cuts(blocks: Blocks, name: str, bounds: ColumnBounds, scratch: Path | None) -> list[Cut]:
    (low, high), at_low, at_high = bounds.quantiles, None, None
    if low > 0 or high < 1:
        with on_disk(kept_values(blocks, name), scratch) as values:
            if len(values):
                at_low, at_high = _quantiles(values, bounds.quantiles)
    return _cuts(
        name,
        ("column_low", bounds.min, False, f"{name}.min"),
        ("column_high", bounds.max, True, f"{name}.max"),
        ("column_low", at_low if low > 0 else None, False, f"{name}, quantile {low:g}"),
        ("column_high", at_high if high < 1 else None, True, f"{name}, quantile {high:g}"),
    )


def _quantiles(values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """In place, so that values in a mapped file stay there."""
    return np.quantile(values, shares, overwrite_input=True)


def _cuts(column: str, *candidates: tuple[str, float | None, bool, str]) -> list[Cut]:
    return [
        Cut(reason, column, float(value), drops_above, setting)
        for reason, value, drops_above, setting in candidates
        if value is not None
    ]


def _apply(cuts: list[Cut], documents: Documents) -> Documents:
    for cut in cuts:
        reason, values = cut.reason, documents[cut.column]
        below = values <= cut.value if reason == "perplexity_low" else values < cut.value
        documents = documents.without(values > cut.value if cut.drops_above else below, reason)
    return documents


def _gaussian(quartiles: np.ndarray, rules: Sampling, documents: Documents) -> Documents:
    low, high = gaussian_bands(quartiles, documents.keys, rules)
    return documents.without((documents["perplexity"] < low) | (documents["perplexity"] > high), "gaussian")
