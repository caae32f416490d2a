"""The commands, each in a process of its own."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
from importlib.metadata import version

import dagster as dg
import pytest

from data_pipeline.cli.project import dagster_home
from data_pipeline.config.load import load_settings
from data_pipeline.errors import UserError
from data_pipeline.stages.trace import trace_record
from data_pipeline.store.output import claim
from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def imported_by(project, *arguments):
    printed = project.command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip() for line in printed.splitlines() if line.startswith("import time:")}


def test_run_builds_every_source_and_records_its_runs(project):
    project.configure(sources={"web": {"path": "raw/web"}, "code": {"path": "raw/code", "weight": 0.25}})
    project.write("a.jsonl", tiny.texts(20))
    project.write("a.jsonl", tiny.texts(10, seed=1), source="code")
    (project.folder / "raw/web/notes.xlsx").touch()

    before = snapshot(project.folder)
    planned = project.command("plan")
    assert "web: nothing is published yet" in planned and "perplexity_scores" in planned
    assert snapshot(project.folder) == before and "To score in all: about" in planned

    printed = project.command("run", "--source", "web")
    assert "not published: waiting for code" in printed and "not read: notes.xlsx" in printed
    printed = project.command("run")
    assert str(project.out / "report.html") in printed and "25.0%" in printed and "DEBUG" not in printed
    assert all("code has only 8 documents" in text for text in (printed, (project.out / "report.html").read_text()))
    assert (project.out / "blend/data_args.txt").read_text().split()[::2] == ["0.75", "0.25"]
    with dg.DagsterInstance.from_config(str(project.folder / ".dagster")) as instance:
        assert [(run.tags["dagster/partition"], run.is_success) for run in instance.get_runs()] == [
            ("code", True),
            ("web", True),
        ]
        assert not instance.telemetry_enabled and instance.get_runs()[0].tags["why"] == "nothing is published yet"

    assert "blend: up to date" in project.command("plan")
    assert "sampling.seed changed from 0 to 7" in project.command("plan", "sampling.seed=7")
    assert not {"torch", "transformers", "pandas", "matplotlib"} & imported_by(project, "run")
    project.command("run", "sources.code.weight=0.5")
    assert (project.out / "blend/data_args.txt").read_text().split()[::2] == ["0.5", "0.5"]


def test_a_terminal_gets_progress_bars(project):
    project.write("a.jsonl", tiny.texts(300))
    screen, terminal = pty.openpty()
    process = project.start("run", stdout=terminal, stderr=terminal, env={"TERM": "xterm", "COLUMNS": "120"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal says that its program has ended.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0 and any("web: scoring" in line and "━" in line for line in shown.decode().splitlines())


def test_help_and_the_definitions_import_nothing_heavy(project):
    assert not {"torch", "dagster", "pyarrow"} & imported_by(project, "--help")
    assert "..." not in project.command("--help").partition("Commands:")[2]
    assert project.command("--version").split() == ["data-pipeline", version("data-pipeline")]
    code = (
        "import sys, data_pipeline.definitions; assert not {'torch', 'transformers', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=project.folder, check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "sampling.sede=1"], "did you mean 'seed'"),
        (["run", "--config", "absent.yaml"], "absent.yaml does not exist"),
        (["run", "--source", "wbe"], "did you mean 'web'"),
        (["run", "sources.web.path=raw/absent"], "raw/absent"),
        (["run", "tokenizer.name=./absent"], "tokenizer.name: "),
        (["run", "tokenizer.name=nobody/nothing"], "tokenizer.name: cannot get 'nobody/nothing'"),
        (["run", "schedule=daily"], "not a cron expression"),
        (["inspect", "web"], "Nothing is published"),
    ],
)
def test_a_user_error_is_one_message(unscored, arguments, message):
    unscored.write("a.jsonl", tiny.texts(3))
    printed = unscored.command(*arguments, status=1, env={"HF_HUB_OFFLINE": "1"})
    assert message in printed and printed.count("Error: ") == 1 and "Traceback" not in printed


def test_a_second_run_on_a_source_is_refused_and_other_sources_go_on(unscored):
    unscored.configure(sources={"web": {"path": "raw/web"}, "same": {"path": "raw/web"}})
    unscored.write("a.jsonl", tiny.texts(3))
    with claim(str(unscored.out), "web"):
        printed = unscored.command("run", status=1)
    assert "Another run is working on 'web'" in printed and "Traceback" not in printed
    assert unscored.current("same")["kept"] == 3


def test_inspect_traces_both_ways(unscored):
    texts = [*tiny.texts(5), "\x1b[2J [bold]plain[/bold]"]
    path = unscored.write("a.jsonl", [{"text": text, "url": f"u{n}"} for n, text in enumerate([*texts, texts[1]])])
    path.write_text("\n" + path.read_text())
    unscored.build()
    table, flat = unscored.table(), [token for ids in unscored.sequences() for token in ids]
    last = table.loc[table.position.idxmax()]

    found = json.loads(unscored.command("inspect", "web", "--token", len(flat) - 2, "--json"))
    assert (found["line"], found["token_id"], found["text"]) == (last.row + 2, flat[-2], texts[last.row] + tiny.EOD)
    assert json.loads(found["meta"]) == {"url": f"u{last.row}"}
    assert "\\x1b[2J [bold]plain[/bold]" in unscored.command("inspect", "--document", int(table.position[5]))
    printed = unscored.command("inspect", "web", "--file", "a.jsonl", "--line", 8)
    assert "duplicate" in printed and "a.jsonl, line 3" in printed
    assert "no document 6" in unscored.command("inspect", "web", "--document", 6, status=1)


def test_inspect_takes_any_path_and_says_why_a_line_is_not_there(unscored):
    path = unscored.write("deep/a.jsonl", tiny.texts(6))
    path.write_text("\n" + path.read_text())
    unscored.write("z.jsonl", ["late"])
    for origin in ("raw/web", "raw/web/**/*.jsonl"):
        unscored.configure(sources={"web": {"path": origin, "limit": 3}})
        unscored.build()
        source = unscored.look()
        assert trace_record(source, source.published(), str(path), line=2).record["row"] == 0
    assert "deep/a.jsonl, line 2" in unscored.command("inspect", "--file", "raw/web/deep/a.jsonl", "--line", 2)
    for file, line, cause in [
        ("deep/a.jsonl", 6, "`limit` of 3 ended the reading at deep/a.jsonl, line 4"),
        ("z.jsonl", 1, "`limit` of 3"),
        ("deep/a.jsonl", 1, "No record starts there"),
        ("a.jsonl", 2, "No file of that name was read"),
    ]:
        with pytest.raises(UserError, match=cause):
            trace_record(source, source.published(), file, line=line)


@pytest.mark.parametrize("name", ["tokens.bin", "tokens.idx", "documents.parquet"])
def test_verify_finds_one_flipped_byte(unscored, name):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    assert "sound" in unscored.command("verify")
    path = (unscored.out / unscored.current()["prefix"]).with_name(name)
    content = bytearray(path.read_bytes())
    content[60] ^= 1
    path.write_bytes(content)
    assert f"{name} has changed" in unscored.command("verify", status=1)


def test_verify_checks_any_megatron_prefix(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    prefix = unscored.out / unscored.current()["prefix"]
    assert "5 documents" in unscored.command("verify", prefix)
    prefix.with_suffix(".bin").write_bytes(b"cut")
    assert "has 3 bytes" in unscored.command("verify", prefix, status=1)


def test_clean_keeps_what_is_used(project):
    project.write("a.jsonl", tiny.texts(8))
    project.command("run")
    blended = project.current()["fingerprint"]
    project.build("sampling.seed=1")
    project.write("a.jsonl", tiny.texts(8, seed=1))
    project.build()
    (project.out / "web/datasets/mine.txt").touch()
    before = snapshot(project.out / "web")
    assert "would remove old datasets: 1" in project.command("clean", "--dry-run")
    assert snapshot(project.out / "web") == before

    project.command("clean")
    left = {path.name for path in (project.out / "web/datasets").iterdir()}
    assert left == {blended, project.current()["fingerprint"], "mine.txt"}
    assert len(list(project.out.glob("_work/text/*"))) == len(list(project.out.glob("_work/tokens/*/*"))) == 1
    assert project.build() == {} and set(project.build("sampling.seed=2")) == {"indexing"}
    project.write("a.jsonl", tiny.texts(8))
    assert "scoring" not in project.build()


def test_a_trial_is_marked_and_clean_spares_the_real_dataset(unscored):
    unscored.write("a.jsonl", tiny.texts(8))
    unscored.build()
    real = unscored.published()
    assert "as a trial: web." in unscored.command("run", "sources.web.limit=3")
    assert unscored.published() == real and unscored.current("_variants/trial/web")["reading"] == {"limit": 3}

    unscored.command("run", "sampling.seed=1")
    assert "sampling.seed changed from 1" in unscored.command("clean", status=1)
    assert len(list(unscored.out.glob("web/datasets/*"))) == 2

    unscored.build()
    assert "does not name the current dataset of web" in unscored.command("verify", status=1)
    unscored.command("run")
    shutil.rmtree(unscored.folder / "raw")
    assert "removed old datasets: 1" in unscored.command("clean") and "sound" in unscored.command("verify")


def test_brackets_in_the_path_leave_telemetry_off(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a[1]").mkdir()
    with dg.DagsterInstance.from_config(str(dagster_home(tmp_path / "a[1]/pipeline.yaml"))) as instance:
        assert not instance.telemetry_enabled


def test_init_writes_a_project_and_overwrites_nothing(project):
    project.command("init", "new")
    assert list(load_settings(project.folder / "new/pipeline.yaml").sources) == ["web"]
    for name in ("dagster.yaml", "workspace.yaml"):
        assert (project.folder / "new" / name).read_text() == (REPOSITORY / name).read_text()
    (project.folder / "new/pipeline.yaml").write_text("mine")
    assert "Kept" in project.command("init", "new")
    assert (project.folder / "new/pipeline.yaml").read_text() == "mine"


def test_the_demo_runs(project):
    project.command("init", "demo", "--demo")
    assert (project.folder / "demo/pipeline.yaml").read_text() == (REPOSITORY / "pipeline.yaml").read_text()
    tiny_models = f"tokenizer.name={project.model}", "scoring=null"
    printed = project.command("run", "--config", "demo/pipeline.yaml", *tiny_models)
    project.out = project.folder / "demo/out"
    assert "data_args.txt" in printed and min(project.current(name)["kept"] for name in ("docs", "code")) > 50
