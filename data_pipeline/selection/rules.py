"""Applies the sampling settings to one source's documents. Only a block of them is in memory at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from data_pipeline.config.sampling import Banded, ColumnBounds, Round, Sampling
from data_pipeline.selection.budget import within_budget
from data_pipeline.selection.documents import Blocks, Documents, kept_values, then, with_delegates
from data_pipeline.selection.hashing import draw
from data_pipeline.selection.lists import Listed
from data_pipeline.selection.quantiles import band_edges, value_for_each
from data_pipeline.selection.reasons import KEPT, Fault
from data_pipeline.selection.summary import Cut
from data_pipeline.store.spill import on_disk

# The interquartile range of a normal distribution, in standard deviations.
NORMAL_IQR = 1.349
QUARTILES = (0.25, 0.5, 0.75)


def screen(blocks: Blocks, rules: Sampling, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """Applies the rules that need no language model, round by round. What they keep is what gets scored."""
    lengths = _cuts(
        "tokens",
        ("too_short", rules.length.min or None, False, "length.min"),
        ("too_long", rules.length.max, True, "length.max"),
    )
    unscreened = blocks if rules.drop_duplicates else then(blocks, _with_copies)
    blocks = then(unscreened, lambda documents: _apply(lengths, _sound(documents)))
    bounded = rules.of_round(Round.CHEAP)
    cuts = _column_cuts(blocks, bounded, scratch)
    apply_columns = _column_rules(bounded, cuts)
    if rules.drop_duplicates and bounded:
        blocks = partial(_first_copy_to_pass, unscreened, lambda d: apply_columns(_apply(lengths, _sound(d))), scratch)
    else:
        blocks = then(blocks, apply_columns)
    blocks, cuts = then(blocks, lambda documents: _judged(documents, documents.late_verdicts)), lengths + cuts
    for bounded in filter(None, map(rules.of_round, (Round.WORD_MODELS, Round.CLASSIFIERS))):
        cuts += (later := _column_cuts(blocks, bounded, scratch))
        blocks = then(blocks, _column_rules(bounded, later))
    return blocks, cuts


def select(blocks: Blocks, rules: Sampling, *, scored: bool, scratch: Path | None = None) -> tuple[Blocks, list[Cut]]:
    """The blocks with each record's final reason, and where the cuts fell. Unscored, no rule on perplexity applies."""
    blocks, cuts = screen(blocks, rules, scratch)
    if scored:
        blocks = then(blocks, lambda d: d.without(~np.isfinite(d["perplexity"]), "non_finite_score"))
    bounded, last_round = rules.of_round(Round.LANGUAGE_MODELS), blocks
    cuts += (later := _column_cuts(last_round, bounded, scratch))
    blocks = then(blocks, _column_rules(bounded, later))
    with on_disk(kept_values(last_round, "perplexity") if scored else (), scratch) as values:
        if len(values):
            if rules.is_plain:
                later = perplexity_cuts(values, rules)
            else:
                later = _perplexity_bounds(rules) + _band_cuts(last_round, "perplexity", rules, scratch)
            blocks, cuts = then(blocks, partial(_apply, later)), cuts + later
            if rules.gaussian:
                blocks = then(blocks, partial(_gaussian, _quantiles(values, QUARTILES), rules))
    if rules.token_budget is not None:
        blocks = within_budget(blocks, rules.token_budget, rules.seed, scratch)
    return blocks, cuts


def perplexity_cuts(scored: np.ndarray, rules: Sampling) -> list[Cut]:
    """`scored` holds the finite perplexities of all the documents that passed `screen`, and is reordered."""
    return _perplexity_bounds(rules) + _plain_band_cuts(scored, "perplexity", rules)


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


def _perplexity_bounds(rules: Sampling) -> list[Cut]:
    return _cuts(
        "perplexity",
        ("perplexity_low", rules.perplexity.min or None, False, "perplexity.min"),
        ("perplexity_high", rules.perplexity.max, True, "perplexity.max"),
    )


def _column_cuts(blocks: Blocks, bounded: dict[str, ColumnBounds], scratch: Path | None) -> list[Cut]:
    """All of them over the same documents."""
    cuts = []
    for name, rule in bounded.items():
        cuts += _cuts(
            name, ("column_low", rule.min, False, f"{name}.min"), ("column_high", rule.max, True, f"{name}.max")
        )
        cuts += _band_cuts(blocks, name, rule, scratch) if rule.has_band else []
    return cuts


def _band_cuts(blocks: Blocks, column: str, band: Banded, scratch: Path | None) -> list[Cut]:
    if band.is_plain:
        with on_disk(kept_values(blocks, column), scratch) as values:
            return _plain_band_cuts(values, column, band) if len(values) else []
    edges = band_edges(blocks, column, band, scratch)
    cuts = _cuts_at(column, band, edges[0][0][1], edges[1][0][1]) if all(edges) else []
    return [structs.replace(cut, by=band.by, groups=edges[cut.drops_above]) if band.by else cut for cut in cuts]


def _plain_band_cuts(values: np.ndarray, column: str, band: Banded) -> list[Cut]:
    return _cuts_at(column, band, *_quantiles(values, band.quantiles))


def _cuts_at(column: str, band: Banded, at_low: float, at_high: float) -> list[Cut]:
    (low, high), how = band.quantiles, " of tokens" * (band.weight == "tokens") + (f" by {band.by}" if band.by else "")
    reason, start = ("quantile", "") if column == "perplexity" else ("column", f"{column}, ")
    return _cuts(
        column,
        (f"{reason}_low", at_low if low > 0 else None, False, f"{start}quantile {low:g}{how}"),
        (f"{reason}_high", at_high if high < 1 else None, True, f"{start}quantile {high:g}{how}"),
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


def is_beyond(cut: Cut, documents: Documents) -> np.ndarray:
    """Which documents are on the side of the cut that it drops."""
    values, limit = documents[cut.column], value_for_each(cut, documents)
    return values > limit if cut.drops_above else values <= limit if cut.reason == "perplexity_low" else values < limit


def _apply(cuts: list[Cut], documents: Documents) -> Documents:
    for cut in cuts:
        documents = documents.without(is_beyond(cut, documents), cut.reason)
    return documents


def _gaussian(quartiles: np.ndarray, rules: Sampling, documents: Documents) -> Documents:
    low, high = gaussian_bands(quartiles, documents.keys, rules)
    return documents.without((documents["perplexity"] < low) | (documents["perplexity"] > high), "gaussian")
