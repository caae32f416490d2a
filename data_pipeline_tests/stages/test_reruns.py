"""Finished work is never repeated, and what is reused is what a fresh build would give."""

import os
import re
import shutil

from data_pipeline.execution import shards
from data_pipeline.stages import status
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text import by_text, ledger
from data_pipeline_tests import tiny


def plan(source):
    return {asset: "; ".join(map(str, forecasts)) for asset, forecasts in status.plan(source).items()}


def test_nothing_to_do(project):
    project.write("a.jsonl", tiny.texts(10))
    assert why_stale(project.look()) == ["nothing is published yet"]
    assert not project.out.exists()
    project.build()
    assert project.build("execution.workers=1") == {} and why_stale(project.look()) == []


def test_only_a_dropped_file_is_worked_on(project):
    project.write("b.jsonl", tiny.texts(10))
    project.build()
    old, old_bytes = project.current(), project.published()
    new = project.write("a.jsonl", tiny.texts(5, seed=1))
    assert why_stale(project.look()) == ["1 new file (a.jsonl)"]
    work = project.build()
    tokens = project.table().query("file == 'a.jsonl'").scored_tokens.sum()
    assert (work["reading"], work["tokenizing"], work["scoring"]) == (new.stat().st_size, tokens, tokens)
    assert project.current()["prefix"] != old["prefix"]
    assert all((project.out / name).read_bytes() == old_bytes[name] for name in old["files"])


def test_an_edit_of_equal_size_and_date_is_noticed_and_scores_one_document(project):
    texts = tiny.texts(10)
    path = project.write("a.jsonl", texts)
    project.build()
    before = path.stat()
    project.write("a.jsonl", [*texts[:9], "X" + texts[9][1:]])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.build()["scoring"] == project.table().scored_tokens[9]


def test_a_renamed_file_is_not_tokenized_or_scored(project):
    path = project.write("a.jsonl", tiny.texts(10))
    project.build()
    path.rename(path.with_name("b.jsonl"))
    assert set(project.build()) == {"reading", "indexing"}
    assert set(project.table().file) == {"b.jsonl"}


def test_a_trial_runs_scores_are_reused(project):
    project.write("a.jsonl", tiny.texts(4))
    project.write("b.jsonl", tiny.texts(6, seed=1))
    project.build("sources.web.limit=6")
    assert project.table().file.tolist() == ["a.jsonl"] * 4 + ["b.jsonl"] * 2
    assert project.build()["scoring"] == project.table().scored_tokens[6:].sum()


def test_rules_score_only_the_newly_admitted(project):
    project.write("a.jsonl", tiny.texts(30))
    first = project.build("sampling.length.min=150")["scoring"]
    table = project.table()
    short = table[table.tokens < 150]
    assert short.perplexity.isna().all() and first == table.scored_tokens.sum()
    for rule in (
        "quantiles=[0.2,0.6]",
        "perplexity.min=900",
        "gaussian={}",
        "token_budget=1k",
        "seed=2",
        "length.max=300",
    ):
        assert set(project.build("sampling.length.min=150", f"sampling.{rule}")) == {"indexing"}
    admitted = (short.tokens - 1).sum()
    assert re.fullmatch(r"score .* tokens, \d+ s", plan(project.look())["perplexity_scores"])
    assert "tokens/s measured earlier" in project.command("plan")
    assert project.build()["scoring"] == admitted


def test_a_changed_model_scores_again(project, tmp_path):
    project.write("a.jsonl", tiny.texts(5))
    project.given["scoring"]["model"] = str(tiny.save_model(tmp_path / "own"))
    project.configure()
    first = project.build()["scoring"]
    tiny.save_model(tmp_path / "own", seed=1)
    assert why_stale(project.look())[0].startswith("scoring.model changed")
    assert project.build()["scoring"] == first


def test_many_saves_are_joined_and_lose_nothing(project, monkeypatch):
    monkeypatch.setattr(by_text, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(ledger, "SAVES_PER_FILE", 2)
    project.write("a.jsonl", tiny.texts(80))
    project.build()
    files = [path.name for path in project.out.glob("_work/scores/*/*")]
    assert len(files) > 2 and sum(".joined" not in name for name in files) <= 1
    assert "scoring" not in project.build("sampling.length.min=2")


def test_a_moved_project_is_up_to_date(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    unscored.config = unscored.folder.rename(unscored.folder.with_name("moved")) / "pipeline.yaml"
    assert why_stale(unscored.look()) == []


def test_worker_processes_give_the_same_bytes(unscored, monkeypatch):
    for number in range(5):
        unscored.write(f"{number}.jsonl", tiny.texts(20, seed=number % 4))
    unscored.build("execution.workers=1")
    alone = unscored.published()
    shutil.rmtree(unscored.out)
    monkeypatch.setattr(shards, "WORTH_A_POOL", 0)
    monkeypatch.setattr(shards, "COST_OF_A_TRIP", 1)
    unscored.build("execution.workers=2")
    assert unscored.published() == alone


def test_adaptive_scores_are_marked_and_completed_when_cuts_move(project):
    project.write("a.jsonl", tiny.texts(60, longest=300))
    work = project.build("scoring.adaptive=true")["scoring"]
    table = project.table()
    assert work == table.scored_tokens.sum() and table.estimated.any()
    assert (table.estimated == (table.scored_tokens < table.tokens - 1)).all()
    assert (table.estimated == (table.perplexity_error > 0)).all()
    assert "are estimates" in write_report(project.settings()).read().decode()

    work += project.build("scoring.adaptive=true", "sampling.quantiles=[0.2,0.4]")["scoring"]
    work += project.build()["scoring"]
    assert work == (table.tokens - 1).sum() and not project.table().estimated.any()


def test_what_changes_no_loss_scores_nothing_again(project, tmp_path):
    project.write("a.jsonl", tiny.texts(5))
    project.build("scoring.window=200")
    (project.out / "web/plots/mine.pdf").touch()
    shutil.copytree(project.model, tmp_path / "renamed")
    assert "scoring" not in project.build("scoring.window=300", f"scoring.model={tmp_path / 'renamed'}")
    shutil.rmtree(project.out / "_work")
    assert why_stale(project.look("scoring.window=300")) == [] and (project.out / "web/plots/mine.pdf").exists()


def test_plan_counts_the_tokens_to_score(project):
    project.write("a.jsonl", tiny.texts(6, longest=40))
    project.build("sampling.length.max=60")
    planned = plan(project.look())["perplexity_scores"]
    assert planned.startswith(f"score {project.build()['scoring']} tokens, ")
    project.write("a.jsonl", tiny.texts(6, seed=1, longest=20))
    assert plan(project.look())["perplexity_scores"].startswith("score up to about")


def test_plan_counts_on_stored_scores_when_curation_changes(project):
    project.write("a.jsonl", tiny.texts(6, longest=40))
    project.build("sampling.columns.tokens.quantiles=[0, 0.5]")
    rules = "sampling.columns={tokens: {quantiles: [0, 0.5]}, language_score: {min: 0}}"
    planned = plan(project.look("curation.language={}", rules))["perplexity_scores"]
    assert planned.startswith(f"score up to {project.build()['scoring']} tokens")
    assert "perplexity_scores" not in plan(project.look("curation.language={}"))
