import base64
import json

import dagster as dg
import pytest
from ruamel.yaml import YAML

from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline_tests import tiny
from data_pipeline_tests.test_docs import blocks

MATERIALIZE = ("asset", "materialize", "-m", "data_pipeline.definitions", "--select", "*", "--partition")


def materialize(project, *overrides, only=None):
    config = {"resources": {"pipeline": {"config": {"config_file": str(project.config), "overrides": list(overrides)}}}}
    job = build_definitions(project.config).resolve_job_def(JOB)
    selection = only and [dg.AssetKey(name) for name in only]
    return job.execute_in_process(
        config,
        partition_key=None if only == ["training_blend"] else "web",
        asset_selection=selection,
        raise_on_error=False,
    )


def by_asset(result):
    return {event.asset_key.path[0]: event.materialization for event in result.get_asset_materialization_events()}


def test_dagsters_command_line_on_a_fresh_machine(unscored):
    unscored.configure(sources={"web": {"path": "raw/web"}, "code": {"path": "raw/code"}})
    unscored.write("a.jsonl", tiny.texts(5))
    assert "raw/code" in unscored.command(*MATERIALIZE, "code", program="dagster", status=1)
    assert "No blend is published: waiting for code" in unscored.command(*MATERIALIZE, "web", program="dagster")
    assert not (unscored.out / "blend").exists()
    unscored.write("a.jsonl", tiny.texts(5, seed=1), source="code")
    unscored.command(*MATERIALIZE, "code", program="dagster")
    assert len((unscored.out / "blend/data_args.txt").read_text().split()) == 4


def test_the_launchpad_needs_only_the_overrides(unscored, monkeypatch):
    unscored.write("a.jsonl", tiny.texts(5))
    monkeypatch.chdir(unscored.folder)
    config = YAML(typ="safe").load(blocks("docs/operation.md", "yaml")[0])
    build_definitions(unscored.config).resolve_job_def(JOB).execute_in_process(config, partition_key="web")
    assert unscored.current()["settings"]["sampling"]["seed"] == 7
    assert unscored.current()["settings"]["sampling"]["quantiles"] == [0.1, 0.5]


def test_metadata_checks_and_data_versions(project):
    project.write("a.jsonl", tiny.texts(10))
    result = materialize(project)
    first = by_asset(result)
    assert {check.check_name: check.passed for check in result.get_asset_check_evaluations()} == {
        "accounting": True,
        "index": True,
    }
    assert first["perplexity_scores"].metadata["tokens a second"].value > 0
    assert first["indexed_dataset"].metadata["dagster/row_count"].value == 8
    png = (project.out / "web/plots/perplexity.png").read_bytes()
    assert base64.b64encode(png).decode() in first["sampled_corpus"].metadata["plot: perplexity"].value

    second = by_asset(materialize(project, "sampling.seed=1"))
    changed = [
        name for name in first if first[name].tags["dagster/data_version"] != second[name].tags["dagster/data_version"]
    ]
    assert changed == ["sampled_corpus", "indexed_dataset", "training_blend"]


def test_a_late_asset_alone_does_not_publish_stale_data(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    unscored.write("b.jsonl", tiny.texts(5, seed=1))
    assert materialize(unscored, only=["indexed_dataset"]).success
    assert unscored.current()["kept"] == 10


@pytest.mark.parametrize(("name", "check"), [("documents.parquet", "accounting"), ("tokens.idx", "index")])
def test_a_failed_check_stops_the_blend(unscored, name, check):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    path = (unscored.out / unscored.current()["prefix"]).with_name(name)
    path.write_bytes(bytes(path.stat().st_size))
    result = materialize(unscored)
    assert [found.check_name for found in result.get_asset_check_evaluations() if not found.passed] == [check]
    assert not result.success and materialize(unscored, only=["training_blend"]).success
    assert not (unscored.out / "blend").exists()
    assert materialize(unscored).success and (unscored.out / "blend").exists()


def test_an_output_in_object_storage(project, s3_bucket):
    import s3fs

    project.write("a.jsonl", tiny.texts(10))
    project.build()
    assert f"{s3_bucket}/out/report.html" in project.command("run", f"output={s3_bucket}/out")
    s3 = s3fs.S3FileSystem(use_listings_cache=False)
    assert {name: s3.cat_file(f"{s3_bucket}/out/{name}") for name in project.published()} == project.published()
    prefix = json.loads(s3.cat_file(f"{s3_bucket}/out/web/current.json"))["prefix"]
    assert s3.cat_file(f"{s3_bucket}/out/blend/data_args.txt").decode() == f"1.0 {s3_bucket}/out/{prefix}\n"

    project.configure(output=f"{s3_bucket}/out", sampling={"seed": 1})
    assert set(project.build()) == {"indexing"}
    project.command("run")
    assert "sound" in project.command("verify") and "a.jsonl, line" in project.command("inspect", "--token", 3)
    assert "removed old datasets: 1" in project.command("clean")
    assert not any(b"dummy-" in s3.cat_file(path) for path in s3.find(s3_bucket))
