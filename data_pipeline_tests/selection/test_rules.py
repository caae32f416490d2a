import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.sampling import Sampling
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.duplicates import first_occurrences
from data_pipeline.selection.hashing import document_keys, draw
from data_pipeline.selection.reasons import KEPT, in_order, named
from data_pipeline.selection.rules import select
from data_pipeline.store import spill


def corpus(count, seed=0):
    chance = np.random.default_rng(seed)
    keys = chance.integers(2**64, size=count, dtype=np.uint64)
    documents = Documents(np.zeros(count, np.uint8), chance.integers(2, 400, count), keys)
    return documents, np.exp(chance.normal(3, 0.5, count))


def selected(documents, perplexity, rules, block=1 << 30):
    columns = {**documents.columns, **({} if perplexity is None else {"perplexity": perplexity})}

    def blocks():
        for start in range(0, len(documents.keys), block):
            rows = slice(start, start + block)
            own = {name: values[rows] for name, values in columns.items()}
            yield Documents(documents.reasons[rows], documents.tokens[rows], documents.keys[rows], own, start=start)

    return np.concatenate([own.reasons for own in select(blocks, rules, scored=perplexity is not None)[0]()])


def reasons_of(documents, perplexity, /, **rules):
    return named(selected(documents, perplexity, Sampling(**rules), block=7), in_order()).to_pylist()


row = st.tuples(st.integers(0, 12), st.sampled_from([1.0, 1.1, 30.0, math.inf, math.nan]) | st.floats(1, 50))


@given(st.lists(row, min_size=1, max_size=40), st.sampled_from([(0, 0.8), (0.25, 0.75), (0.1, 1)]))
def test_against_a_naive_loop(rows, band):
    scored = pd.Series([p for tokens, p in rows if 3 <= tokens <= 10 and math.isfinite(p)], dtype=float)

    def naive(tokens, p):
        checks = {
            "empty": tokens == 0,
            "too_short": tokens < 3,
            "too_long": tokens > 10,
            "non_finite_score": not math.isfinite(p),
            "perplexity_low": p <= 1.1,
            "perplexity_high": p > 30,
            "quantile_low": p < scored.quantile(band[0]),
            "quantile_high": p > scored.quantile(band[1]),
        }
        return next((reason for reason, applies in checks.items() if applies), None)

    tokens, perplexity = map(np.array, zip(*rows, strict=True))
    documents = Documents(np.zeros(len(rows), np.uint8), tokens, np.arange(len(rows), dtype=np.uint64))
    found = reasons_of(documents, perplexity, length={"min": 3, "max": 10}, perplexity={"max": 30}, quantiles=band)
    assert found == [naive(*row) for row in rows]


def test_the_default_drops_the_highest_fifth():
    documents, perplexity = corpus(1000)
    dropped = np.array(reasons_of(documents, perplexity)) == "quantile_high"
    assert set(np.flatnonzero(dropped)) == set(np.argsort(perplexity)[800:])


@pytest.mark.parametrize("width", [0.5, 1.0])
def test_the_gaussian_keeps_by_distance_from_the_median(width):
    documents, perplexity = corpus(200_000)
    kept = selected(documents, perplexity, Sampling(quantiles=(0, 1), gaussian={"width": width})) == KEPT
    distance = (np.log(perplexity) - 3) / (0.5 * width)
    for z in (-2, -1, 0, 1, 2):
        assert kept[abs(distance - z) < 0.1].mean() == pytest.approx(math.exp(-z * z / 2), abs=0.03)


@given(st.integers(1, 25_000), st.integers(0, 5))
def test_the_budget_is_filled_and_never_passed(budget, seed):
    documents, _ = corpus(100, seed)
    kept = selected(documents, None, Sampling(token_budget=budget, seed=seed)) == KEPT
    room = budget - documents.tokens[kept].sum()
    assert room >= 0 and (documents.tokens[~kept] > room).all()


@given(st.integers(1, 25_000), st.sampled_from([100, 1000, 1 << 26]), st.integers(1, 100))
def test_the_budget_in_buckets_is_a_naive_draw(monkeypatch, budget, bucket, block):
    monkeypatch.setattr(spill, "BUCKET_BYTES", bucket)
    documents, _ = corpus(100)
    documents.keys[50:] = documents.keys[:50]  # Ties go to the earlier record.
    room, naive = budget, []
    for record in np.argsort(draw(documents.keys, 0, "budget"), kind="stable"):
        if documents.tokens[record] <= room:
            room -= documents.tokens[record]
            naive.append(record)
    kept = selected(documents, None, Sampling(token_budget=budget), block) == KEPT
    assert np.flatnonzero(kept).tolist() == sorted(naive)


@given(st.lists(st.sampled_from([math.nan, 0.0]) | st.floats(-5, 5), min_size=1, max_size=40))
def test_a_column_against_pandas(values):
    (plain, _), known = corpus(len(values)), pd.Series(values).dropna()
    documents = Documents(plain.reasons, plain.tokens, plain.keys, {"score": np.array(values)})

    def naive(value):
        checks = {"missing": math.isnan(value), "low": value < -3, "high": value > known.quantile(0.75)}
        return next((f"column_{reason}" for reason, applies in checks.items() if applies), None)

    found = reasons_of(documents, None, columns={"score": {"min": -3, "quantiles": (0, 0.75)}})
    assert found == list(map(naive, values))


def test_random_choices_follow_the_seed_and_not_the_order():
    documents, perplexity = corpus(500)
    rules = {"gaussian": {}, "token_budget": 20_000}
    backwards = Documents(documents.reasons, documents.tokens[::-1], documents.keys[::-1])
    found = reasons_of(documents, perplexity, **rules)
    assert found == reasons_of(backwards, perplexity[::-1], **rules)[::-1]
    assert found != reasons_of(documents, perplexity, **rules, seed=1)


def test_draws_for_different_purposes_are_unrelated():
    keys = np.arange(50_000, dtype=np.uint64)
    assert abs(np.corrcoef(draw(keys, 0, "budget"), draw(keys, 0, "order"))[0, 1]) < 0.02


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2)), min_size=1, max_size=30))
def test_the_first_of_equal_hashes_wins(hashes):
    assert first_occurrences(np.array(hashes, np.uint64)).tolist() == [hashes.index(pair) for pair in hashes]


def test_copies_of_a_text_get_keys_of_their_own():
    keys = document_keys(np.array([7, 9, 7, 7, 9], np.uint64), np.array([0, 0, 1, 1, 1], bool))
    assert keys[:2].tolist() == [7, 9] and len(set(keys)) == 5
