"""Text of a valid or test source is never trained on, and that source is the same for every selection."""

import pandas as pd
import pytest

from data_pipeline.stages.status import why_stale
from data_pipeline.store import spill, tables
from data_pipeline_tests import tiny
from data_pipeline_tests.curation.texts import ENGLISH, FRENCH, page


def with_exams(project, **own):
    held = {name: {"path": f"raw/{name}", "use_for": name, **own} for name in ("valid", "test")}
    project.configure(sources={"web": {"path": "raw/web"}} | held)


def column(project, name, source="web"):
    return [None if pd.isna(value) else value for value in project.table(source)[name]]


@pytest.mark.parametrize("drop_duplicates", [True, False])
def test_no_held_out_text_is_in_the_training_tokens(unscored, monkeypatch, drop_duplicates):
    monkeypatch.setattr(tables, "GROUP_ROWS", 7)
    monkeypatch.setattr(spill, "BUCKET_BYTES", 500)
    texts = tiny.texts(60, longest=20)
    with_exams(unscored)
    unscored.configure(sampling={"drop_duplicates": drop_duplicates})
    unscored.write("a.jsonl", [*texts[:40], "", *texts[:10]])
    unscored.write("a.jsonl", ["", *texts[3::4]], source="valid")
    unscored.write("a.jsonl", texts[::5], source="test")
    for source in ("web", "valid", "test"):
        unscored.build(source=source)
    trained, valid, test = (set(map(tuple, unscored.sequences(name))) for name in ("web", "valid", "test"))
    assert not trained & (valid | test)
    assert (len(trained), len(valid), len(test)) == (len(set(texts[:40]) - {*texts[3::4], *texts[::5]}), 15, 12)
    assert column(unscored, "drop_detail")[:4] == ["test: a.jsonl, row 0", None, None, "valid: a.jsonl, row 1"]
    assert column(unscored, "drop_reason")[40:42] == ["empty", "duplicate" if drop_duplicates else "held_out"]


def test_near_copies_go_too_and_are_never_scored(project):
    with_exams(project, sampling={"length": {"max": 20}})  # Even what the source itself drops is held out.
    project.configure(curation={"near_duplicates": True})
    project.write("a.jsonl", [page(1, " again"), page(2), page(3), page(3, " again")])
    project.write("a.jsonl", [page(1), "a"], source="valid")
    project.write("a.jsonl", [page(2), "b"], source="test")
    project.build("sampling.quantiles=[0, 1]")
    assert column(project, "drop_reason") == ["held_out", "held_out", None, "near_duplicate"]
    assert project.table().perplexity.notna().tolist() == [False, False, True, False]


def test_a_new_held_out_file_reaches_the_training_source_and_moves_its_path_only_if_it_must(unscored):
    with_exams(unscored)
    texts = tiny.texts(9)
    for source, own in (("web", texts[:5]), ("valid", texts[5:6]), ("test", texts[6:7])):
        unscored.write("a.jsonl", own, source=source)
    unscored.build()
    published = unscored.published()
    unscored.write("b.jsonl", texts[7:], source="valid")
    assert why_stale(unscored.look()) == ["valid: 1 new file (b.jsonl)"]
    unscored.build()
    assert unscored.published() == published
    unscored.write("c.jsonl", texts[:1], source="valid")
    unscored.build()
    assert unscored.current()["dropped"] == {"held_out": 1}


def test_a_held_out_source_inherits_only_the_removal_of_personal_data(project):
    with_exams(project)
    texts = [*tiny.texts(10), FRENCH, ENGLISH, f"{ENGLISH} Ask jo@firm.com."]
    project.write("a.jsonl", texts, source="valid")
    curation = {"personal_data": True, "language": {"keep": "de"}, "near_duplicates": True, "c4": True}
    project.configure(
        curation=curation | {"decontaminate": {"paths": "raw/valid"}},
        sampling={"length": {"min": 500}, "columns": {"bytes": {"max": 1}}, "gaussian": {}, "token_budget": 5},
    )
    project.build(source="valid")
    assert (project.current("valid")["kept"], column(project, "addresses_replaced", "valid")[-1]) == (13, 1)
    assert why_stale(project.look("sampling.quantiles=[0.2, 0.4]", "curation.c4=null", source="valid")) == []
    project.build("sources.valid.curation.language.keep=fr", source="valid")
    assert project.current("valid")["kept"] == 1


@pytest.mark.parametrize("replaces", ["web", "valid"])
def test_a_text_is_held_out_although_only_one_side_replaces_its_addresses(unscored, replaces):
    with_exams(unscored)
    texts = ["Ask jo@firm.com at 93.184.216.34.", "Kept."]
    for source, own in (("web", texts), ("valid", texts[:1]), ("test", ["Another."])):
        unscored.write("a.jsonl", own, source=source)
    unscored.build(f"sources.{replaces}.curation.personal_data=true")
    assert column(unscored, "drop_reason") == ["held_out", None]
