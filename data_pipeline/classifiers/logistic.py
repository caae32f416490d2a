"""Logistic regression on the share that each bucket has of a text, with both classes weighing the same.

It is solved by coordinate ascent on the dual, as liblinear does: there is no learning rate, and models of like samples
come out alike. It runs on one thread, in an order that only the seed decides, and never copies the examples.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from data_pipeline.classifiers.features import BUCKETS

EPOCHS = 10
COST = 20.0
"""Of an error, against the penalty on the weights, where the median example has a squared norm of 1."""
COMMON = 1e-3
"""A bucket with more than this share of the text is penalized in proportion, or `the` would drown other words."""
INTERCEPT = 0.1
"""The intercept's part in each example's squared norm."""
MOST_FITS = 8
"""So a class that is over so many times larger than the other is not all used."""


class Examples(NamedTuple):
    buckets: np.ndarray
    offsets: np.ndarray
    """Where each example starts in `buckets`, and where the last ends."""


class Fit(NamedTuple):
    weights: np.ndarray
    """By bucket. A text's log-odds are the mean over its words and pairs."""
    strengths: np.ndarray
    """By bucket, how far it typically moves the log-odds."""
    usual: float
    """The median log-odds that the negatives would have, had they not been learnt from."""


def fit(examples: Examples, positives: np.ndarray, negatives: np.ndarray, chance: np.random.Generator) -> Fit:
    """From the examples with these numbers, none of them empty.

    It is the mean of fits to equally many of each. Were the fewer given more weight instead, they would be learnt by
    heart, and new texts of their kind would score too low.
    """
    fewer, more = sorted((len(positives), len(negatives)))
    shape = min(math.ceil(0.9 * more / fewer), MOST_FITS), fewer  # The last tenth is not worth another fit.
    parts = np.hstack([np.resize(chance.permutation(side), shape) for side in (positives, negatives)])
    weights, strengths, usual = np.zeros(BUCKETS), np.zeros(BUCKETS), 0.0
    for rows in parts:
        own = _balanced_fit(examples.buckets, examples.offsets[rows], examples.offsets[rows + 1], chance)
        weights, strengths, usual = weights + own.weights, strengths + own.strengths, usual + own.usual
    return Fit(weights / len(parts), strengths / len(parts), usual / len(parts))


def _balanced_fit(buckets: np.ndarray, starts: np.ndarray, stops: np.ndarray, chance: np.random.Generator) -> Fit:
    """The first half of the examples are the positives."""
    signs, shares = np.repeat([1.0, -1.0], len(starts) // 2), np.zeros(BUCKETS)
    _add_shares(buckets, starts, stops, shares)
    # A bucket's weight lies beside its freedom, the inverse of its penalty, since they are read together.
    table, (norms, pulls, odds) = np.zeros((BUCKETS, 2), np.float32), np.zeros((3, len(starts)))
    table[:, 1] = 1 / (shares + COMMON)
    _measure(buckets, starts, stops, table, norms)
    table[:, 1] /= (median := np.median(norms))
    norms, intercept = norms / median, 0.0
    for _ in range(EPOCHS):
        order = chance.permutation(len(starts))
        intercept = _epoch(buckets, starts, stops, signs, norms, order, table, pulls, odds, intercept)
    # Without an example's pull, the others would make up for the part of it that all examples share.
    odds -= signs * pulls * (norms - (shares * shares * table[:, 1]).sum())
    return Fit(table[:, 0] + np.float32(intercept), table[:, 0] * np.sqrt(shares), float(np.median(odds[signs < 0])))


@njit(cache=True)
def _add_shares(buckets: np.ndarray, starts: np.ndarray, stops: np.ndarray, shares: np.ndarray) -> None:
    """Each bucket's share of the mean example."""
    for row in range(len(starts)):
        share = 1 / (len(starts) * (stops[row] - starts[row]))
        for bucket in buckets[starts[row] : stops[row]]:
            shares[bucket] += share


@njit(cache=True)
def _measure(buckets: np.ndarray, starts: np.ndarray, stops: np.ndarray, table: np.ndarray, norms: np.ndarray) -> None:
    """Each example's squared norm. The weights, which start and end at 0, serve to count its buckets."""
    for row in range(len(starts)):
        own, norm = buckets[starts[row] : stops[row]], 0.0
        for bucket in own:
            norm += (2 * table[bucket, 0] + 1) * table[bucket, 1]
            table[bucket, 0] += 1
        for bucket in own:
            table[bucket, 0] = 0
        norms[row] = norm / (len(own) * len(own))


@njit(cache=True, nogil=True)
def _epoch(
    buckets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    signs: np.ndarray,
    norms: np.ndarray,
    order: np.ndarray,
    table: np.ndarray,
    pulls: np.ndarray,
    odds: np.ndarray,
    intercept: float,
) -> float:
    """The weights are the sum of the examples, each times its pull. Bisection makes each pull COST times its error."""
    for row in order:
        own, total, norm = buckets[starts[row] : stops[row]], 0.0, norms[row] + INTERCEPT
        for bucket in own:
            total += table[bucket, 0]
        unpulled = signs[row] * (total / len(own) + intercept) - pulls[row] * norm
        low, high = 0.0, COST
        for _ in range(24):
            pull = (low + high) / 2
            low, high = (pull, high) if pull * (1 + math.exp(unpulled + pull * norm)) < COST else (low, pull)
        change, pulls[row], odds[row] = signs[row] * (low - pulls[row]), low, signs[row] * (unpulled + low * norm)
        step = np.float32(change / len(own))
        for bucket in own:
            table[bucket, 0] += step * table[bucket, 1]
        intercept += change * INTERCEPT
    return intercept
