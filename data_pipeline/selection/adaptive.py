"""Scores only as many of a document's windows as it takes to tell on which side of every cut it lies.

Work goes in rounds. Each estimates every document from the windows scored so far, places the cuts among the estimates,
and asks for more windows of the documents that are still near a cut. A cut that moves can therefore reopen a document.
The windows asked for depend on the data, the rules and the seed alone, so a resumed run asks for the same ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from data_pipeline.config.sampling import Sampling
from data_pipeline.selection.hashing import draw, mix, shuffled
from data_pipeline.selection.rules import QUARTILES, gaussian_bands, perplexity_cuts

# A document is settled once every cut is this many standard errors from its estimate...
MARGIN = 1.1
# ...and further if need be, until the share of documents expected on the wrong side of a cut is at most this.
RISK = 0.01
# This many documents start with two windows, to show how much windows differ within a document...
PILOT_DOCUMENTS = 32
# ...and nothing is estimated from fewer such comparisons than this.
FEWEST_COMPARISONS = 16
# A document's own spread is blended with this many windows' worth of the source's.
PRIOR_WINDOWS = 3
# Windows differ mostly by subject, not by chance, so a window of this many tokens tells half as much as a long one.
HALF_WEIGHT_TOKENS = 48


@dataclass(frozen=True)
class DocumentWindows:
    """All the windows of some documents, document by document."""

    document: np.ndarray
    index: np.ndarray
    """Within the document."""
    tokens: np.ndarray
    """Scored by the window."""


@dataclass(frozen=True)
class Estimates:
    """One element for each document."""

    loss: np.ndarray
    scored_tokens: np.ndarray
    error: np.ndarray
    """The standard error of log perplexity; 0 once every window is scored."""


def score_adaptively(
    windows: DocumentWindows,
    losses: Callable[[np.ndarray], np.ndarray],
    count: int,
    members: np.ndarray,
    keys: np.ndarray,
    rules: Sampling,
) -> Estimates:
    """`losses` scores the windows with the given ascending numbers. There are `count` documents.

    The rules see one member for each record: `members` gives its document, which copies share, and `keys` its key.
    """
    own_keys = keys[np.unique(members, return_index=True)[1]]
    total = np.bincount(windows.document, minlength=count)
    turn = _turns(windows, own_keys, rules.seed)
    taken = np.minimum(total, 1)
    taken[shuffled(np.flatnonzero(total > 1), own_keys, rules.seed, "pilot")[:PILOT_DOCUMENTS]] = 2
    loss, scored = np.zeros(len(turn)), np.zeros(len(turn), bool)
    while True:
        new = np.flatnonzero((turn < taken[windows.document]) & ~scored)
        loss[new], scored[new] = losses(new), True
        with np.errstate(all="ignore"):  # A loss may be infinite or NaN; that settles its document.
            estimates = _estimate(windows, loss, scored, count)
            unsettled = _near_a_cut(estimates, members, keys, rules)
        if not len(unsettled):
            return estimates
        taken[unsettled] = np.minimum(total, taken + np.maximum(1, taken // 2))[unsettled]


def _turns(windows: DocumentWindows, keys: np.ndarray, seed: int) -> np.ndarray:
    """Each window's place in its document's random order. A short last window is unlike the rest, and goes last."""
    chance = draw(keys[windows.document] ^ mix(windows.index.astype(np.uint64) + np.uint64(1)), seed, "windows")
    is_last = np.diff(windows.document, append=-1) != 0
    turn = np.empty_like(windows.index)
    turn[np.lexsort((chance + is_last, windows.document))] = windows.index
    return turn


def _estimate(windows: DocumentWindows, loss: np.ndarray, scored: np.ndarray, count: int) -> Estimates:
    def total(values: np.ndarray, where: np.ndarray) -> np.ndarray:
        return np.bincount(windows.document[where], values[where], count)

    tokens = windows.tokens.astype(float)
    weight = tokens / (tokens + HALF_WEIGHT_TOKENS)
    summed, seen, unseen = total(loss, scored), total(tokens, scored), total(tokens, ~scored)
    mean = summed / seen
    finite = np.isfinite(mean)

    squares = total(weight * (loss / tokens - mean[windows.document]) ** 2, scored)
    comparisons = np.bincount(windows.document[scored], minlength=count) - 1
    enough = comparisons[finite].sum() >= FEWEST_COMPARISONS
    usual = squares[finite].sum() / comparisons[finite].sum() if enough else np.inf
    variance = (PRIOR_WINDOWS * usual + squares) / (PRIOR_WINDOWS + comparisons)
    # The unseen windows' loss is uncertain twice: by the error of the mean, and by their own scatter around it.
    spread = variance * (unseen**2 / total(weight, scored) + total(tokens**2 / weight, ~scored))
    error = np.where(finite & (unseen > 0), np.sqrt(spread) / (seen + unseen), 0)
    return Estimates(summed, seen.astype(np.int64), error)


def _near_a_cut(estimates: Estimates, members: np.ndarray, keys: np.ndarray, rules: Sampling) -> np.ndarray:
    perplexity = np.exp(estimates.loss / estimates.scored_tokens)[members]
    finite = np.isfinite(perplexity)
    members, keys, perplexity = members[finite], keys[finite], perplexity[finite]
    if not len(members):
        return members
    cuts: list[float | np.ndarray] = [cut.value for cut in perplexity_cuts(perplexity.copy(), rules)]
    if rules.gaussian:
        cuts += gaussian_bands(np.quantile(perplexity, QUARTILES), keys, rules)
    error = estimates.error[members]
    distance = np.full(len(members), np.inf)
    for cut in cuts:
        distance = np.minimum(distance, np.abs(np.log(perplexity / cut)))
    margin = np.select([error == 0, np.isinf(error)], [np.inf, 0], distance / error)
    safest = np.argsort(-margin, kind="stable")
    # The chance of lying on the wrong side, by a logistic curve: like the normal one, with heavier tails.
    risk = np.cumsum(1 / (1 + np.exp(1.7 * margin[safest])))
    return np.unique(members[safest[(margin[safest] < MARGIN) | (risk > RISK * len(members))]])
