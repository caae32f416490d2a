"""How much a text resembles one sample of documents rather than another, by a linear model on its words and word pairs.

There is a model for each fold. A text's fold comes from the hash of its words, and the model that scores it has learnt
only from the other folds. Nothing is fitted across folds: they share a scale by solving one problem on like samples.
"""

import heapq
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import loky
import numpy as np
import pyarrow as pa
from numba import njit

from data_pipeline.classifiers import logistic
from data_pipeline.classifiers.features import BUCKETS, characters, read, scratch_for, spellings
from data_pipeline.classifiers.utf8 import buffers
from data_pipeline.errors import UserError

FEWEST = 25
"""The fewest documents on each side from which it learns."""
FOLDS = 5
LONGEST = 512
"""It learns from so many words of a document, evenly spaced, and the pairs that they end: 4 kB. It scores by all."""
FEATURES = 12
# Features are named from the two ends, each of so many bytes, of so many documents on each side.
EXCERPT, EXCERPTS = 2000, 1000
# After its weights, a model has the log-odds and the number of words and pairs that are usual among the negatives.
_USUAL_ODDS, _USUAL_LENGTH = BUCKETS, BUCKETS + 1


@dataclass(frozen=True, eq=False)
class Resemblance:
    models: np.ndarray
    """A row for each fold."""
    auc: float = math.nan
    """The chance that a positive scores above a negative, each by the model that did not learn from it."""
    positives: int = 0
    negatives: int = 0
    features_for: list[str] = field(default_factory=list)
    features_against: list[str] = field(default_factory=list)

    def to_table(self) -> pa.Table:
        return pa.table({f"fold_{fold}": model for fold, model in enumerate(self.models)})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Resemblance":
        """It scores, but has none of the facts about its learning."""
        if table.shape != (_USUAL_LENGTH + 1, FOLDS):
            raise ValueError(f"A table of shape {table.shape} is not from Resemblance.to_table.")
        return cls(np.stack([table[f"fold_{fold}"].to_numpy() for fold in range(FOLDS)]))

    def probabilities(self, texts: pa.ChunkedArray) -> np.ndarray:
        """That each text is a positive, were there as many of those as negatives."""
        probabilities, done = np.empty(len(texts)), 0
        for utf8, offsets in buffers(texts):
            _score(utf8, offsets, characters(), scratch_for(offsets), self.models, probabilities[done:])
            done += len(offsets) - 1
        return probabilities


def learn(positives: Iterable[pa.ChunkedArray], negatives: Iterable[pa.ChunkedArray], seed: int) -> Resemblance:
    """The result depends neither on the order of the texts, nor on their batches, nor on the number of cores."""
    sample = _Sample()
    counts = sample.add(positives), sample.add(negatives)
    if min(counts) < FEWEST:
        raise UserError(f"Learning takes {FEWEST} documents on each side, and there are {counts[0]} and {counts[1]}.")
    is_positive = np.repeat([True, False], counts)
    hashes, lengths = np.asarray(sample.hashes), np.asarray(sample.lengths)
    examples = logistic.Examples(np.asarray(sample.buckets), np.asarray(sample.offsets))
    order, folds = np.lexsort((is_positive, hashes)), hashes % FOLDS
    models, odds = np.empty((FOLDS, _USUAL_LENGTH + 1), np.float32), np.empty(len(order))

    def learn_without(fold: int) -> np.ndarray:
        model, rows = models[fold], order[(folds[order] != fold) & (lengths[order] > 0)]
        sides = rows[is_positive[rows]], rows[~is_positive[rows]]
        if not all(map(len, sides)):
            raise UserError("There is nothing to learn from: all documents on one side have the same words, or none.")
        fit = logistic.fit(examples, *sides, np.random.default_rng([seed % 2**64, fold]))
        model[:BUCKETS], model[_USUAL_ODDS], model[_USUAL_LENGTH] = fit.weights, fit.usual, np.median(lengths[sides[1]])
        for row in np.flatnonzero(folds == fold):
            odds[row] = _odds(model, examples.buckets[examples.offsets[row] : examples.offsets[row + 1]], lengths[row])
        return fit.strengths

    with ThreadPoolExecutor(min(FOLDS, loky.cpu_count())) as pool:
        strengths = np.sum(list(pool.map(learn_without, range(FOLDS))), axis=0)
    named = (_strongest(sign * strengths, texts) for sign, texts in zip((1, -1), sample.excerpts, strict=True))
    return Resemblance(models, _auc(odds[is_positive], odds[~is_positive]), *counts, *named)


class _Sample:
    """What is kept of the documents. These arrays grow in place."""

    def __init__(self) -> None:
        self.buckets, self.offsets, self.hashes, self.lengths = array("I"), array("q", [0]), array("q"), array("q")
        self.excerpts: list[list[str]] = []

    def add(self, batches: Iterable[pa.ChunkedArray]) -> int:
        """Adds one side, and returns the number of its documents."""
        before = len(self.hashes)
        excerpts: list[tuple[np.int64, bytes]] = []
        for utf8, offsets in (chunk for batch in batches for chunk in buffers(batch)):
            scratch = scratch_for(offsets)
            for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
                buckets, hashed = read(utf8, start, end, characters(), scratch)
                words = buckets.view(np.uint64)  # Each with its pair.
                kept = words if len(words) <= LONGEST else words[np.arange(LONGEST) * len(words) // LONGEST]
                self.buckets.frombytes(kept.tobytes())
                self.offsets.append(len(self.buckets))
                self.hashes.append(int(hashed))
                self.lengths.append(len(buckets))
                keep = heapq.heappush if len(excerpts) < EXCERPTS else heapq.heappushpop
                head = min(start + EXCERPT, end)
                keep(excerpts, (hashed, utf8[start:head].tobytes() + utf8[max(head, end - EXCERPT) : end].tobytes()))
        self.excerpts.append([excerpt.decode(errors="ignore") for _, excerpt in sorted(excerpts)])
        return len(self.hashes) - before


def _strongest(strengths: np.ndarray, texts: list[str]) -> list[str]:
    """A bucket goes by its commonest spelling in the texts."""
    best = np.argsort(-strengths, kind="stable")[: 3 * FEATURES]
    wanted = np.zeros(BUCKETS, bool)
    wanted[best] = strengths[best] > 0
    seen: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for bucket, spelling in spellings(text, wanted):
            seen[bucket][spelling] += 1
    return [seen[bucket].most_common(1)[0][0] for bucket in best if bucket in seen][:FEATURES]


def _auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    ordered = np.sort(negatives)
    beaten = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


@njit(cache=True)
def _odds(model: np.ndarray, buckets: np.ndarray, length: int) -> float:
    """The mean weight, which does not grow with length. But the mean of few weights is often extreme by chance.

    So a text shorter than usual is drawn towards the usual negative, by as much as makes up for that.
    """
    total, usual = 0.0, model[_USUAL_ODDS]
    for bucket in buckets:
        total += model[bucket]
    return usual + (total / max(len(buckets), 1) - usual) * math.sqrt(min(length / model[_USUAL_LENGTH], 1.0))


@njit(cache=True, nogil=True)
def _score(
    utf8: np.ndarray,
    offsets: np.ndarray,
    characters: np.ndarray,
    scratch: tuple,
    models: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    for text in range(len(offsets) - 1):
        buckets, hashed = read(utf8, offsets[text], offsets[text + 1], characters, scratch)
        probabilities[text] = 1 / (1 + math.exp(-_odds(models[hashed % FOLDS], buckets, len(buckets))))
