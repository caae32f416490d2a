"""Quantiles within groups and by tokens, against pandas and a walk over the sorted documents."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.sampling import Round, Sampling
from data_pipeline.errors import UserError
from data_pipeline.selection import quantiles
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import in_order, named
from data_pipeline.selection.rules import select

values = st.sampled_from([0.0, -0.0, 1.0, 2.0, -3.5, 1e-300]) | st.integers(-999, 999).map(lambda number: number / 7)
rows = st.lists(st.tuples(st.sampled_from(["en", "zh", "", None]), values, st.integers(1, 50)), min_size=1, max_size=40)
bands = st.sampled_from([(0, 0.75), (0.25, 0.75), (0.5, 1), (0.875, 1)])


def reasons(table, rules, scored=False):
    def blocks():
        for start in range(0, len(table), 7):
            part = table[start : start + 7]
            numbers = {name: part[name].to_numpy() for name in part if name not in ("group", "tokens")}
            texts = {"group": pa.chunked_array([pa.array(part["group"], pa.string(), from_pandas=True)])}
            reasons, keys = np.zeros(len(part), np.uint8), np.arange(len(part), dtype=np.uint64)
            yield Documents(reasons, part["tokens"].to_numpy(), keys, numbers, texts, start=start)

    selected, _ = select(blocks, rules, scored=scored)
    return named(np.concatenate([documents.reasons for documents in selected()]), in_order()).to_pylist()


@given(rows, bands)
def test_each_group_is_cut_as_it_would_be_alone(rows, band):
    table = pd.DataFrame(rows, columns=["group", "edu", "tokens"])
    low, high = (table.groupby("group", dropna=False).edu.transform("quantile", share) for share in band)
    expected = [
        "column_low" if value < least else "column_high" if value > most else None
        for value, least, most in zip(table.edu, low, high, strict=True)
    ]
    assert reasons(table, Sampling(columns={"edu": {"quantiles": band, "by": "group"}})) == expected


@given(rows, bands, st.sampled_from(["group", None]))
def test_by_tokens_a_document_stays_if_its_value_has_a_token_in_the_band(monkeypatch, rows, band, by):
    monkeypatch.setattr(quantiles, "ROWS_AT_ONCE", 5)

    def naive(group, value):
        peers = [row for row in rows if not by or row[0] == group]
        total = sum(tokens for *_, tokens in peers)
        if sum(tokens for _, other, tokens in peers if other <= value) <= band[0] * total:
            return "column_low"
        return "column_high" if sum(tokens for _, other, tokens in peers if other < value) >= band[1] * total else None

    rules = Sampling(columns={"edu": {"quantiles": band, "by": by, "weight": "tokens"}})
    table = pd.DataFrame(rows, columns=["group", "edu", "tokens"])
    assert reasons(table, rules) == [naive(group, value) for group, value, _ in rows]


def test_perplexity_by_group_starves_neither():
    table = pd.DataFrame({"group": ["en"] * 5 + ["zh"] * 5, "perplexity": np.arange(2.0, 12), "tokens": 9})
    assert reasons(table, Sampling(), scored=True) == [None] * 8 + ["quantile_high"] * 2
    assert reasons(table, Sampling(by="group"), scored=True) == ([None] * 4 + ["quantile_high"]) * 2


def test_a_later_round_takes_its_quantiles_among_what_is_left():
    table = pd.DataFrame({"group": "", "first": np.arange(8.0), "second": np.arange(8.0), "tokens": 9})
    rules = Sampling(columns={name: {"quantiles": (0.5, 1)} for name in ("first", "second")})
    assert reasons(table, rules).count(None) == 4
    assert reasons(table, rules.in_rounds({"second": Round.CLASSIFIERS})) == ["column_low"] * 6 + [None] * 2


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_GROUPS", 9)
    table = pd.DataFrame({"group": list("abcdefghij"), "edu": 1.0, "tokens": 9})
    with pytest.raises(UserError, match="`by: group` makes more than 9 groups"):
        reasons(table, Sampling(columns={"edu": {"quantiles": (0.5, 1), "by": "group"}}))
