"""Rules on the records' own numbers, and sources with more records than are held in memory at once."""

import json
import shutil

import pandas as pd
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.selection.frames import try_rules
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text import by_text, ledger
from data_pipeline.store import spill, tables
from data_pipeline_tests import tiny
from data_pipeline_tests.curation.texts import page


def test_small_blocks_and_buckets_change_nothing(project, monkeypatch):
    texts = tiny.texts(60, longest=30)
    project.write(
        "a.jsonl", [{"text": text, "n": n % 9} for n, text in enumerate([*texts, "", *texts[::4], *texts[:3]])]
    )
    rules = {"drop_duplicates": False, "columns": {"n": {"quantiles": [0.2, 1]}}, "gaussian": {}, "token_budget": 900}
    project.configure(sampling=rules)
    monkeypatch.setattr(records, "BATCH_RECORDS", 5)
    work = project.build()
    table, sequences = project.table(), project.sequences()
    assert table.drop_reason.nunique() == 5 and work["scoring"] == table.drop_duplicates("loss").scored_tokens.sum()

    shutil.rmtree(project.out)
    for module, name, value in (
        (tables, "GROUP_ROWS", 7),
        (spill, "BUCKET_BYTES", 200),
        (spill, "MOST_FILES", 3),
        (by_text, "GROUPS_AT_ONCE", 2),
        (ledger, "MOST_FILTER_BITS", 3),
    ):
        monkeypatch.setattr(module, name, value)
    assert project.build() == work
    pd.testing.assert_frame_equal(project.table(), table, rtol=1e-5)  # Other batches move the last bits of a loss.
    assert project.sequences() == sequences


def test_rules_on_fields_come_before_scoring(project):
    scores = [0.1, "0.9", None, 3, "n/a", True, 2.5, [1], 7, 2]
    texts = tiny.texts(len(scores))
    project.write("a.jsonl", [{"text": text, "meta": {"edu": edu}} for text, edu in zip(texts, scores, strict=True)])
    rules = {"columns": {"meta.edu": {"min": 0.9, "max": 3}}, "quantiles": [0, 1]}
    work = project.build(f"sampling={json.dumps(rules)}")
    table = project.table()
    assert table.drop_reason.str.removeprefix("column_").fillna("").tolist() == (
        ["low", "", "missing", "", "missing", "", "", "missing", "high", ""]
    )
    assert work["scoring"] == table.scored_tokens[table.drop_reason.isna()].sum()
    assert table["field:meta.edu"][1] == 0.9 and (project.out / "web/plots/column_2_meta_edu.png").exists()

    rules["columns"] |= {
        "meta.edu": {"min": 2, "max": 3},
        "bits_per_byte": {"quantiles": [0, 0.5]},
        "bytes": {"min": 1},
    }
    assert set(project.build(f"sampling={json.dumps(rules)}")) == {"indexing"}
    assert project.current()["kept"] == 2 and try_rules(table, **rules).equals(project.table().drop_reason)


def test_rules_tried_in_pandas_respect_curation(unscored):
    texts = tiny.texts(30)
    unscored.write("a.jsonl", [*texts, *texts[:10]])
    unscored.configure(curation={"gopher_quality": {"min_alphabetic_words": None}})
    unscored.build()
    rules = {"drop_duplicates": False, "columns": {"words": {"quantiles": [0, 0.7]}}}
    tried = try_rules(unscored.table(), **rules)
    unscored.build(f"sampling={json.dumps(rules)}")
    assert tried.equals(unscored.table().drop_reason) and {"gopher_quality", "column_high"} == set(tried.dropna())
    assert "gopher_quality" in set(tried[30:])


def test_a_name_of_both_a_field_and_a_signal_must_say_which(unscored):
    texts = ["The quick brown fox jumps over the lazy dog.", "This is another plain sentence in English."]
    unscored.write("a.jsonl", [{"text": text, "language_score": n} for n, text in enumerate(texts)])
    unscored.configure(curation={"language": {}})
    with pytest.raises(UserError, match="Write 'field:language_score' or 'signal:language_score'"):
        unscored.build("sampling.columns.language_score.min=0.3")
    for which, kept in (("field", 1), ("signal", 2)):
        unscored.build(f"sampling.columns.{which}:language_score.min=0.3")
        assert unscored.current()["kept"] == kept


def test_a_column_that_no_record_has_names_the_others(unscored):
    unscored.write("a.jsonl", [{"text": "a", "stars": 3}])
    with pytest.raises(UserError, match=r"no record of 'web' has a number under 'star'. Fields found: stars"):
        unscored.build("sampling.columns.star.min=1")
    with pytest.raises(UserError, match="needs scoring"):
        unscored.build("sampling.columns.bits_per_byte.min=1")


def test_lists_apply_to_the_fields_of_records(unscored):
    kinds = ["news", "blog", None, 3.0, True, "no"]
    unscored.write(
        "a.jsonl", [{"text": text, "m": {"k": kind}} for text, kind in zip(tiny.texts(6), kinds, strict=True)]
    )
    listed = unscored.folder / "kinds.txt"
    listed.write_text("news\nblog\n")

    def reasons(rule):
        unscored.build(f"sampling.columns={{m.k: {rule}}}")
        return "".join(unscored.table().drop_reason.fillna("column_-").str[7])

    assert [reasons(rule) for rule in ("{in: [news, 3, true, no]}", "{not_in: kinds.txt}")] == ["-em---", "ee----"]
    listed.write_text("blog\nnews")
    assert why_stale(unscored.look("sampling.columns={m.k: {not_in: kinds.txt}}")) == []
    listed.write_text("blog")
    assert reasons("{not_in: kinds.txt}") == "-e----"
    with pytest.raises(UserError, match=r"cannot read the list .*news.*brackets"):
        reasons("{in: news}")


@pytest.mark.parametrize("near", [False, True])
def test_of_several_copies_the_first_that_passes_the_rules_stays(unscored, monkeypatch, near):
    monkeypatch.setattr(tables, "GROUP_ROWS", 2)
    texts = [page(1, f" {n}" * near) for n in range(4)]
    unscored.write("a.jsonl", [{"text": text, "stars": n} for text, n in zip(texts, (1, 1, 5, 5), strict=True)])
    unscored.build("sampling.columns.stars.min=2", f"curation.near_duplicates={near}")
    others = ["column_low", "near_duplicate"] if near else ["duplicate", "duplicate"]
    assert unscored.table().drop_reason.fillna("").tolist() == ["column_low", others[0], "", others[1]]
    assert try_rules(unscored.table(), columns={"stars": {"min": 2}}).equals(unscored.table().drop_reason)


def test_a_cluster_keeps_a_member_that_is_long_enough(unscored):
    unscored.write("a.jsonl", [page(1), page(1, " and some more words")])
    unscored.build()
    shortest = unscored.table().tokens[1]
    unscored.build("curation.near_duplicates=true", f"sampling.length.min={shortest}")
    assert unscored.current()["dropped"] == {"too_short": 1}


@pytest.mark.parametrize(
    ("values", "listed", "dropped"),
    [
        ([1.0, 0.5, 2.0], "[1.0, 0.50]", [True, True, False]),
        ([1, 2, None, 2.5], "[1.0]", [True, False, False, False]),
        ([True, False], "[True]", [True, False]),
        ([True, False], "[0]", [False, True]),
        ([2**60, 2**60 + 1, None, 3], f"[{2**60}, 3.0, 0.5]", [True, False, False, True]),
        (["007", "7", 7], "[7]", [False, True, True]),
    ],
)
def test_a_list_holds_numbers_by_value_and_strings_as_written(unscored, monkeypatch, values, listed, dropped):
    monkeypatch.setattr(records, "BATCH_RECORDS", 2)
    unscored.write("a.jsonl", [{"text": f"text {row}", "k": value} for row, value in enumerate(values)])
    unscored.build(f"sampling.columns.k.not_in={listed}")
    assert unscored.table().drop_reason.notna().tolist() == dropped


def test_a_field_of_lists_is_refused_by_a_list(unscored):
    unscored.write("a.jsonl", [{"text": "a", "tags": ["spam"]}])
    with pytest.raises(UserError, match=r"'tags' holds lists or objects in a\.jsonl"):
        unscored.build("sampling.columns.tags.not_in=[spam]")
    unscored.build("sampling.columns.tags.not_in=[spam]", "sources.web.sampling.columns=null")


def test_a_list_that_is_edited_during_a_run_waits_for_the_next(project):
    project.write("a.jsonl", [{"text": text, "k": "ab"[row % 2]} for row, text in enumerate(tiny.texts(6))])
    project.configure(sampling={"columns": {"k": {"in": "kinds.txt"}}, "quantiles": [0, 1]})
    (project.folder / "kinds.txt").write_text("a")
    with open_build(project.settings(), "web") as build:
        chain.score(build)
        (project.folder / "kinds.txt").write_text("b")
        assert chain.index(build).dropped == {"column_excluded": 3}
    assert why_stale(project.look()) == ["sampling.columns.k.in changed"]
