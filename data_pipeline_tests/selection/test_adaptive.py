"""Adaptive scoring against full scoring, on simulated documents whose windows scatter around their own mean."""

import numpy as np
import pytest

from data_pipeline.config.sampling import Sampling
from data_pipeline.selection.adaptive import DocumentWindows, score_adaptively
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import KEPT
from data_pipeline_tests.selection.test_rules import selected


class Simulated:
    def __init__(self, count):
        chance = np.random.default_rng(0)
        sizes = np.ceil(chance.lognormal(1, 1, count)).astype(int)
        document = np.repeat(np.arange(count), sizes)
        tokens = np.full(len(document), 511)
        tokens[np.cumsum(sizes) - 1] = chance.integers(1, 512, count)
        self.windows = DocumentWindows(document, np.concatenate([np.arange(size) for size in sizes]), tokens)
        self.loss = tokens * (chance.normal(3.5, 0.5, count)[document] + chance.normal(0, 0.25, len(document)))
        self.lengths = np.bincount(document, tokens).astype(int)
        self.keys = chance.integers(2**64, size=count, dtype=np.uint64)
        self.asked = []

    def losses(self, numbers):
        self.asked += numbers.tolist()
        return self.loss[numbers]

    def adaptively(self, rules):
        self.asked, count = [], len(self.keys)
        return score_adaptively(self.windows, self.losses, count, np.arange(count), self.keys, rules)

    def truth(self):
        return np.bincount(self.windows.document, self.loss) / self.lengths

    def kept(self, mean_loss, rules):
        documents = Documents(np.zeros(len(self.keys), np.uint8), self.lengths, self.keys)
        return selected(documents, np.exp(mean_loss), rules) == KEPT


@pytest.mark.parametrize(
    ("rules", "fewer"),
    [
        ({}, 2),
        ({"quantiles": (0.25, 0.75)}, 1.5),
        ({"quantiles": (0, 1), "perplexity": {"min": 20, "max": 60}}, 1.5),
        ({"quantiles": (0, 1), "gaussian": {}}, 1.5),
    ],
)
def test_decisions_agree_with_full_scoring(rules, fewer):
    corpus, rules = Simulated(5_000), Sampling(**rules)
    found = corpus.adaptively(rules)
    assert len(set(corpus.asked)) == len(corpus.asked)
    assert corpus.windows.tokens[corpus.asked].sum() == found.scored_tokens.sum() < corpus.lengths.sum() / fewer
    assert (corpus.kept(found.loss / found.scored_tokens, rules) == corpus.kept(corpus.truth(), rules)).mean() > 0.98


def test_the_stated_error_covers_the_true_one():
    corpus = Simulated(5_000)
    found = corpus.adaptively(Sampling())
    off, estimated = abs(found.loss / found.scored_tokens - corpus.truth()), found.scored_tokens < corpus.lengths
    assert ((found.error > 0) == estimated).all() and off[~estimated].max() < 1e-9
    assert 0.88 < (off < 2 * found.error)[estimated].mean() < 0.99


def test_the_seed_decides_the_windows():
    corpus, asked = Simulated(300), []
    for seed in (0, 0, 1):
        corpus.adaptively(Sampling(seed=seed))
        asked.append(corpus.asked)
    assert asked[0] == asked[1] != asked[2]


def test_too_few_windows_to_judge_by_are_all_scored():
    corpus = Simulated(3)
    assert (corpus.adaptively(Sampling()).scored_tokens == corpus.lengths).all()


def test_a_non_finite_loss_spoils_only_its_document():
    corpus = Simulated(300)
    corpus.loss[corpus.windows.document == 7] = np.nan
    corpus.loss[corpus.windows.document == 8] = np.inf
    found = corpus.adaptively(Sampling())
    assert np.flatnonzero(~np.isfinite(found.loss)).tolist() == [7, 8] and np.isfinite(found.error).all()
    assert found.scored_tokens.sum() < corpus.lengths.sum() / 1.5
