"""Retro as users reach it: through Dagster, the commands and the manual."""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from benchmarks import retro as benchmark
from data_pipeline.cli.app import app
from data_pipeline.errors import UserError
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.stages.retro.search import search
from data_pipeline_tests import tiny
from data_pipeline_tests.orchestration.test_assets import by_asset
from data_pipeline_tests.retro.pipeline import embed, flip_a_byte, run
from data_pipeline_tests.test_docs import blocks


def materialize(project, source, *overrides):
    job = build_definitions(project.config, overrides).resolve_job_def(JOB)
    result = job.execute_in_process(partition_key=source, raise_on_error=False)
    checks = [check for check in result.get_asset_check_evaluations() if check.check_name == "recall"]
    return result, {name for name in by_asset(result) if name.startswith("retro")}, checks


def command(project, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--config", str(project.config)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_shared_assets_wait_for_every_source_and_the_check_measures_recall(retro):
    retro.configure(sources={"web": {"path": "raw/web"}, "code": {"path": "raw/code"}})
    retro.write("a.jsonl", tiny.texts(15))
    retro.write("a.jsonl", tiny.texts(15, seed=1), source="code")
    result, made, checks = materialize(retro, "web")
    assert (result.success, made, checks) == (True, {"retro_chunks"}, [])
    result, made, (check,) = materialize(retro, "code")
    assert (result.success, made) == (True, {"retro_chunks", "retro_index", "retro_neighbors"})
    assert (check.passed, by_asset(result)["retro_index"].metadata["recall at 10"].value) == (True, 1.0)

    published = (retro.out / "_retro/current.json").read_bytes()
    result, made, (check,) = materialize(retro, "code", "retro.index=IVF8,SQ8", "retro.nprobe=1")
    assert (result.success, check.passed, "retro_neighbors" in made) == (False, False, False)
    assert "with nprobe 1 has a recall at 10 of 0." in check.description
    assert (retro.out / "_retro/current.json").read_bytes() == published


def test_run_adds_retro_to_a_finished_output_and_the_manuals_examples_work(retro, monkeypatch):
    retro.write("a.jsonl", tiny.texts(100))
    command(retro, "run", "retro=null")
    assert not (retro.out / "_retro").exists()
    shown = YAML(typ="safe").load(blocks("docs/retro.md", "yaml")[0])["retro"]
    retro.configure(retro=shown | {"model": retro.given["retro"]["model"]})
    command(retro, "run")
    assert "Up to date" in command(retro, "run")
    monkeypatch.chdir(retro.folder)
    names = {}
    exec(blocks("docs/retro.md", "python")[0], names)
    assert names["batch"]["neighbor_tokens"].shape == (4, 32, 2, 128)
    assert command(retro, *shlex.split(blocks("docs/retro.md", "sh")[0])[1:]).count("web: a.jsonl, line") == 3


@pytest.mark.hub
def test_the_manuals_measurements_run(retro, monkeypatch, capsys):
    retro.write("a.jsonl", tiny.texts(20))
    monkeypatch.chdir(retro.folder)
    for line in "".join(blocks("docs/retro.md", "sh")).splitlines():
        if line.startswith("python -m benchmarks.retro"):
            monkeypatch.setattr(
                "sys.argv", line.replace("32768", "4").replace("WEB WIKI CODE EUROPARL", "raw/web").split()[2:]
            )
            benchmark.main()
    assert re.search(r"recall at 10: 1\.000.*embedder, ", capsys.readouterr().out, re.DOTALL)


def test_verify_names_each_fault_and_its_advice_mends_it(retro):
    def verify():
        result = CliRunner().invoke(app, ["verify", "--config", str(retro.config)], catch_exceptions=False)
        faults = re.findall(r"retro: (\S+) .*(?:Delete that file and run again|run` writes it)", result.stderr)
        assert result.exit_code == bool(faults), result.output
        return [Path(fault) for fault in faults]

    retro.write("a.jsonl", tiny.texts(20))
    folder, home = retro.out / run(retro).folder, retro.out / "_retro"
    (index,) = home.glob("indexes/*/index.faiss")
    for files in ([index, folder / "valid-000000000000.parquet"], [home / "index.json", home / "current.json"]):
        sound = [file.read_bytes() for file in files]
        for file in files:
            flip_a_byte(file, 60)  # The middle of a small table is its footer, where not every bit matters.
        assert verify() == files
        for file in files:
            file.unlink()
        command(retro, "run")
        assert ([file.read_bytes() for file in files], verify()) == (sound, [])
    embed(retro, "blend.token_budget=1K")
    assert verify() == [home / "current.json"]


def test_search_names_the_record_of_every_hit_in_several_sources(retro, monkeypatch):
    monkeypatch.setattr("data_pipeline.store.tables.GROUP_ROWS", 4)
    texts = {"web": tiny.texts(10), "code": tiny.texts(10, seed=1)}
    retro.configure(sources={name: {"path": f"raw/{name}"} for name in texts})
    for name, own in texts.items():
        retro.write("a.jsonl", own, source=name)
    run(retro, "retro.split=100")
    hits = search(retro.settings(), "class", 10_000)
    assert {(hit.source, hit.row) for hit in hits} == {(name, row) for name in texts for row in range(10)}
    assert all(hit.text.strip("\ufffd") in texts[hit.source][hit.line - 1] for hit in hits)


def test_search_traces_a_chunk_to_its_line_and_refuses_what_it_cannot_answer(retro):
    texts = [*tiny.texts(12), "class\x1b[2J method"]
    retro.write("a.jsonl", texts)
    with pytest.raises(UserError, match="has no index"):
        search(retro.settings(), "class", 1)
    run(retro, "retro.split=100")
    (hit,) = search(retro.settings(), texts[12], 1)
    assert (hit.source, hit.file, hit.line, hit.offset, hit.text) == ("web", "a.jsonl", 13, 0, texts[12])
    assert hit.cosine == pytest.approx(1, abs=1e-3)
    assert "class\\x1b[2J method" in command(retro, "search", texts[12])
    for overrides, text, message in [
        ([], " ", "no token"),
        (["retro.pooling=cls"], "class", "no index for these retro settings"),
        (["retro=null"], "class", "Add a `retro` section"),
    ]:
        with pytest.raises(UserError, match=message):
            search(retro.settings(*overrides), text, 1)
