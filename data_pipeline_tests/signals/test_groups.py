"""Quantiles within groups, and rules on fields, through whole builds."""

import pytest

from data_pipeline.errors import UserError
from data_pipeline.selection.frames import try_rules
from data_pipeline.store import tables
from data_pipeline_tests import tiny

TEXTS = tiny.texts(20, longest=20)


def test_a_group_of_copies_brings_back_no_dropped_text(unscored):
    unscored.write("a.jsonl", [{"text": text, "q": n, "site": site} for site in "ab" for n, text in enumerate(TEXTS)])
    unscored.build("sampling.columns.q={quantiles: [0.9, 1], by: site}")
    assert unscored.current()["dropped"] == {"duplicate": 20, "column_low": 18}


def test_a_large_number_is_one_group_in_blocks_with_and_without_nulls(unscored, monkeypatch):
    monkeypatch.setattr(tables, "GROUP_ROWS", 10)
    crawls = [20240101120000] * 19 + [None]
    unscored.write("a.jsonl", [{"text": text, "q": n, "crawl": crawls[n]} for n, text in enumerate(TEXTS)])
    rule = {"quantiles": [0.5, 1], "by": "crawl"}
    unscored.configure(sampling={"columns": {"q": rule}})
    unscored.build()
    table = unscored.table()
    assert table.drop_reason.isna().tolist() == [False] * 9 + [True] * 11
    assert try_rules(table, columns={"q": rule}).equals(table.drop_reason)


def test_a_source_without_scoring_needs_no_column_to_group_its_perplexity_by(unscored):
    unscored.write("a.jsonl", TEXTS)
    unscored.build("sampling.by=lang")
    assert unscored.current()["kept"] == 20
    with pytest.raises(UserError, match="sampling, `by: lang`: no record of 'web' has a value"):
        unscored.build("sampling.columns.bytes={quantiles: [0, 0.5], by: lang}")
    with pytest.raises(UserError, match=r"signals.f.formula .*under sources.web.signals.*under 'stars'"):
        unscored.build("signals.f.formula=log(field:stars)")


def test_a_field_named_like_a_column_of_the_scores_is_the_field(project):
    project.write("a.jsonl", [{"text": text, "loss": n} for n, text in enumerate(TEXTS)])
    project.build("sampling={quantiles: [0, 1], columns: {loss: {max: 14}}}")
    assert project.table().drop_reason.isna().tolist() == [True] * 15 + [False] * 5
