"""Work belongs to the output, not to a source."""

import shutil
import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.models import Scoring
from data_pipeline.errors import UserError
from data_pipeline.scoring.windows import Windowing
from data_pipeline.stages.build import open_build
from data_pipeline.stages.status import state_of, why_stale
from data_pipeline.stages.text import by_text, ledger
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.sample import Select
from data_pipeline.store import spill, tables
from data_pipeline.store.output import claim
from data_pipeline_tests import tiny


def test_a_renamed_source_and_a_second_one_compute_nothing_again(project):
    texts = tiny.texts(12)
    project.write("a.jsonl", texts)
    project.configure(curation={"gopher_repetition": True})
    project.build()
    project.write("other.jsonl", texts[::2], source="some")
    project.configure(sources={"renamed": {"path": "raw/web"}, "some": {"path": "raw/some"}})
    assert set(project.build(source="renamed")) == {"indexing"}
    assert project.sequences("renamed") == project.sequences()
    assert "scoring" not in project.build(source="some")


def test_two_runs_on_the_same_files_score_them_once(project):
    project.write("a.jsonl", tiny.texts(40))
    project.configure(sources={name: {"path": "raw/web"} for name in "ab"})
    work = []
    runs = [threading.Thread(target=lambda name=name: work.append(project.build(source=name))) for name in "ab"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, runs))
    assert sorted(each.get("scoring", 0) for each in work) == [0, project.table("a").scored_tokens.sum()]


def test_clean_spares_the_work_of_every_source_that_has_a_folder(project):
    for number, name in enumerate(("web", "gone")):
        project.write("a.jsonl", tiny.texts(5, seed=number), source=name)
        project.build(f"sources.{name}.path=raw/{name}", source=name)
    assert project.clean(scores=True) == []
    assert set(project.build("sources.gone.path=raw/gone", "sampling.seed=1", source="gone")) == {"indexing"}
    shutil.rmtree(project.out / "gone")
    project.clean()
    assert len(list(project.out.glob("_work/text/*"))) == 1

    project.build("scoring.window=16")
    project.build()
    assert not any("/scores/" in place for place in project.clean())
    assert ["/scores/" in place for place in project.clean(scores=True)] == [True]
    assert "scoring" not in project.build("sampling.length.min=1")


def test_clean_leaves_shared_work_alone_while_a_run_may_need_it(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    unscored.write("a.jsonl", tiny.texts(5, seed=1))
    assert "kept while these sources are not up to date: web" in unscored.command("clean")
    unscored.build()
    with claim(str(unscored.out), "another"):
        assert "Another run is working in" in unscored.command("clean", status=1)
    assert len(list(unscored.out.glob("_work/text/*"))) == 2


def test_clean_needs_no_summary_to_know_what_is_used(project):
    project.write("a.jsonl", tiny.texts(5))
    project.build()
    shutil.rmtree(project.out / "_work/results")
    assert project.clean(scores=True) == []
    assert set(project.build("sampling.seed=1")) == {"indexing"}


def test_clean_spares_a_first_run_that_was_killed_while_reading(unscored, monkeypatch):
    unscored.write("a.jsonl", tiny.texts(5))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Read, "accept", lambda *_: 1 / 0)
        unscored.build()
    assert "not up to date: web" in unscored.command("clean") and list(unscored.out.glob("_work/text/*"))


def test_repair_checks_and_discards_only_one_sources_files(unscored):
    unscored.configure(sources={name: {"path": f"raw/{name}"} for name in ("web", "code")})
    for number, name in enumerate(("web", "code")):
        unscored.write("a.jsonl", tiny.texts(5, seed=number), source=name)
    unscored.build()
    (own,) = unscored.out.glob("_work/tokens/*/*")
    known = set(unscored.out.glob("_work/**/*.*"))
    unscored.build(source="code")
    others = {file: file.stat().st_mtime_ns for file in set(unscored.out.glob("_work/**/*.*")) - known}
    own.write_bytes(b"cut")
    assert unscored.build("sampling.seed=1")["checking stored files"] <= sum(file.stat().st_size for file in known)
    assert {file: file.stat().st_mtime_ns for file in others} == others


def test_a_new_setting_of_scoring_orphans_nothing(project):
    class Later(Scoring):
        agreement: float = 1

    project.write("a.jsonl", tiny.texts(5))
    project.build()
    for agreement, is_stale in ((1, False), (0.9, True)):
        settings = project.settings()
        settings = settings.model_copy(update={"scoring": Later(**dict(settings.scoring), agreement=agreement)})
        with open_build(settings, "web") as build:
            assert bool(why_stale(build)) == is_stale
            next(step for step in build.steps if step.name == "scores").ensure()
            assert "scoring" not in build.meters


def test_a_raised_version_is_seen_by_run_and_by_the_sensor_and_moves_no_path(unscored, monkeypatch):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    state, published = state_of(unscored.look()), unscored.published()
    monkeypatch.setattr(Select, "version", Select.version + 1)
    assert why_stale(unscored.look()) == ["this release has changed the step 'selection'"]
    assert state_of(unscored.look()) != state
    unscored.build()
    assert (unscored.published(), why_stale(unscored.look())) == (published, [])


def test_stored_scores_are_read_once_however_large_the_source(project, monkeypatch):
    monkeypatch.setattr(tables, "GROUP_ROWS", 4)
    monkeypatch.setattr(by_text, "GROUPS_AT_ONCE", 1)
    project.write("a.jsonl", tiny.texts(40, longest=10))
    project.build()
    read, honest = [], ledger.read_table
    monkeypatch.setattr(ledger, "read_table", lambda place, *rest: read.append(place) or honest(place, *rest))
    assert "scoring" not in project.build("sampling.length.min=2")
    assert len(read) == len(set(read)) == 10


def hashes(numbers):
    return pa.array([np.random.default_rng(number).bytes(16) for number in numbers], pa.binary(16))


@given(
    st.lists(st.integers(0, 12) | st.none(), min_size=1, max_size=30),
    st.sets(st.tuples(st.integers(0, 15), st.integers(0, 2)), max_size=30),
    st.sampled_from([200, 1 << 26]),
)
def test_finding_scores_against_a_dictionary(tmp_path, monkeypatch, texts, stored, bucket):
    monkeypatch.setattr(tables, "GROUP_ROWS", 7)
    monkeypatch.setattr(spill, "BUCKET_BYTES", bucket)
    monkeypatch.setattr(ledger, "SAVES_PER_FILE", 3)
    wanted = {record: text for record, text in enumerate(texts) if text is not None}
    documents = pa.table({"record": pa.array(wanted, pa.int64()), "hash": hashes(wanted.values())})
    documents = documents.append_column("length", pa.array([5] * len(wanted), pa.int32()))
    with claim(str(tmp_path), "web") as root:
        (root / "scores").remove()
        scores = ledger.Ledger(root / "scores", Windowing(3, 0))
        for text, window in stored:
            scores.add(pa.table([hashes([text]), [window], [text + window / 4], ["fp32"]], schema=ledger.ENTRIES))
        scores.compact()
        groups = list(scores.find(lambda: iter([documents]), len(texts), root.staging))
    found = [
        (7 * at + row["record"], row["window"], row["loss"])
        for at, rows in enumerate(groups)
        for row in rows.to_pylist()
    ]
    naive = [
        (record, window, text + window / 4) for record, own in wanted.items() for text, window in stored if text == own
    ]
    assert sorted(found) == sorted(naive) and len(groups) == -(-len(texts) // 7)


def test_scores_that_another_run_joins_meanwhile_are_still_found(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "SAVES_PER_FILE", 4)
    with claim(str(tmp_path), "web") as root:
        scores = ledger.Ledger(root / "scores", Windowing(3, 0))
        for text in range(4):
            scores.add(pa.table([hashes([text]), [0], [text], ["fp32"]], schema=ledger.ENTRIES))
        reading = scores.entries()
        first = next(reading)
        scores.compact()
        assert set(pa.concat_tables([first, *reading])["loss"].to_pylist()) == {0, 1, 2, 3}
        (damaged,) = (tmp_path / "scores").iterdir()
        damaged.write_bytes(b"cut")
        with pytest.raises(UserError, match="damaged"):
            list(scores.entries())
