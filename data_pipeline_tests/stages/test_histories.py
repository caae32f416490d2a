"""Whatever was done to a project before, a run ends in what a fresh build gives."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.execution import shards
from data_pipeline.readers import records
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text import column_steps
from data_pipeline_tests import tiny
from data_pipeline_tests.classifiers.models import save_fasttext
from data_pipeline_tests.curation.texts import page
from data_pipeline_tests.project import Project

TEXTS = ["", *tiny.texts(10, longest=60), page(1)[:400], page(1)[:400] + " again", "buy now " * 9, "Ask jo@firm.com."]
FILES = st.sampled_from(["web/a.jsonl", "web/b.jsonl", "web/deep/c.jsonl", "exam/a.jsonl"])
SETTINGS = {
    "sampling.length.max": [100, "null"],
    "sampling.drop_duplicates": [True, False],
    "sampling.token_budget": [300, "null"],
    "sampling.seed": [0, 1, 2],
    "sampling.columns.mine": ["{not_in: [1]}", "{max: 2}", "null"],
    "sampling.columns.stars": ["{max: 1}", "null"],
    "sampling.columns.hq": ["{quantiles: [0.3, 1], by: stars}", "{quantiles: [0, 0.7], weight: tokens}", "null"],
    "sampling.columns.sum": ["{quantiles: [0.2, 1]}", "null"],
    "scoring.window": [16, 64],
    "scoring.adaptive": [True, False],
    "curation.near_duplicates": [True, "{threshold: 0.5}", False],
    "curation.gopher_repetition": [True, False],
    "curation.personal_data": [True, False],
}
changes = st.one_of(
    st.tuples(st.just("write"), FILES, st.lists(st.sampled_from(TEXTS), max_size=9)),
    st.tuples(st.just("rename"), FILES, FILES),
    st.tuples(st.just("remove"), FILES, st.none()),
    st.tuples(st.just("limit"), st.none(), st.sampled_from([8, 12, None])),
    st.tuples(st.just("edit"), st.none(), st.integers(2, 4)),
    st.tuples(st.just("clean"), st.none(), st.booleans()),
    *(st.tuples(st.just("set"), st.just(name), st.sampled_from(values)) for name, values in SETTINGS.items()),
)


@pytest.fixture
def small_and_quick(monkeypatch):
    """Small shards, no plots, and the user's function in this process."""
    monkeypatch.setattr(records, "BATCH_RECORDS", 4)
    monkeypatch.setattr("data_pipeline.reports.distributions.draw_distributions", lambda *_: {})
    monkeypatch.setattr("data_pipeline.reports.agreement.draw_agreement", lambda *_: b"")
    monkeypatch.setattr(column_steps, "map_shards", lambda *given, isolated: shards.map_shards(*given))


def change(project, overrides, verb, name, value):
    path = project.folder / "raw" / str(name)
    if verb == "write":
        project.write(f"../{name}", [{"text": text, "stars": row % 3} for row, text in enumerate(value)])
    elif verb == "set":
        overrides[name] = f"{name}={value}"
    elif verb == "limit":
        project.given["sources"]["web"]["limit"] = value
        project.configure()
    elif verb == "edit":
        code = f"def f(record): return (size := len(record['text'])) % {value} * (size > 99)"
        (project.folder / "rules.py").write_text(code)
    elif verb == "clean":
        project.clean(*overrides.values(), scores=value)
    elif verb == "remove":
        path.unlink(missing_ok=True)
    elif path.exists():
        os.renames(path, project.folder / "raw" / value)


def build(project, overrides):
    for source in ("web", "exam"):
        project.build(*overrides.values(), source=source)
        assert why_stale(project.look(*overrides.values(), source=source)) == []
    return project.published() | project.published("exam")


@settings(max_examples=25)
@given(st.lists(changes, min_size=4, max_size=9))
def test_any_history_ends_as_a_fresh_build_does(tmp_path, tiny_model, small_and_quick, history):
    project, overrides = Project(Path(tempfile.mkdtemp(dir=tmp_path)), tiny_model), {}
    sources = {name: {"path": f"raw/{name}", "max_missing": 1} for name in ("web", "exam")}
    sources["exam"]["use_for"] = "valid"
    signals = {"hq": {"fasttext": str(save_fasttext(project.folder / "hq.bin")), "label": "hq"}}
    signals |= {"mine": {"function": "rules.py:f"}, "sum": {"formula": "hq + mine"}}
    project.configure(sources=sources, signals=signals)
    project.write("0.jsonl", [{"text": text, "stars": 0} for text in tiny.texts(6, seed=1, longest=10)])
    project.write("0.jsonl", ["The exam."], source="exam")
    for step in [("edit", None, 2), *history]:
        change(project, overrides, *step)
        reached = build(project, overrides)
    shutil.rmtree(project.out)
    assert build(project, overrides) == reached
