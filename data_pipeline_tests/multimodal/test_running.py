"""Each way of running, with a source of each kind."""

import json
import subprocess
import sys

import dagster as dg
import pytest

from data_pipeline.config.load import load_settings
from data_pipeline.multimodal.samples import MEANINGS
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import build_asset
from data_pipeline.stages.multimodal.publishing import DOCUMENTS
from data_pipeline_tests import tiny
from data_pipeline_tests.multimodal.drawing import captioned, jpeg, turns
from data_pipeline_tests.project import REPOSITORY
from data_pipeline_tests.test_docs import blocks

PAGE = "docs/multimodal.md"


@pytest.fixture
def both(media, tiny_model):
    media.write("a.jsonl", tiny.texts(5))
    sources = media.given["sources"] | {"web": {"path": "raw/web"}}
    media.configure(tokenizer={"name": str(tiny_model)}, scoring=None, sources=sources)
    return media.put(captioned(4) | {"0.jpg": "cut"})


def test_the_command_builds_both_kinds_and_then_needs_no_decoder(both):
    assert "corrupt_media" in both.command("run")
    assert (both.current()["kept"], both.current("web")["kept"]) == (3, 5)
    assert (both.out / "blend/data_args.txt").read_text().split()[1:] == [f"{both.out}/{both.current('web')['prefix']}"]
    assert "picture 3" in (both.out / "report.html").read_text()
    script = (
        "import sys; from data_pipeline.cli.app import app; app(['run'], standalone_mode=False); print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=both.folder, capture_output=True, text=True, check=True
    )
    assert not {"PIL", "soundfile", "torch", "transformers"} & set(printed.stdout.split())


def test_the_sensor_asks_for_each_source_and_each_gets_its_own_assets(both):
    definitions, cursor, made = build_definitions(both.config), None, {}
    with dg.DagsterInstance.ephemeral() as instance:
        for _ in range(2):
            context = dg.build_sensor_context(instance=instance, cursor=cursor, definitions=definitions)
            tick = definitions.resolve_sensor_def("source_changed").evaluate_tick(context)
            cursor = tick.cursor
        for request in tick.run_requests:
            job = definitions.resolve_job_def(JOB)
            result = job.execute_in_process(
                partition_key=request.partition_key, asset_selection=request.asset_selection
            )
            assert [check.passed for check in result.get_asset_check_evaluations()][:1] == [True]
            events = result.get_asset_materialization_events()
            made[request.partition_key] = {event.asset_key.path[0]: event.materialization for event in events}
    assert list(made["media"]) == ["raw_media", "media_shards", "energon_dataset"]
    assert "training_blend" in made["web"] and not made["web"].keys() & made["media"].keys()
    assert made["media"]["media_shards"].metadata["dropped: corrupt_media"].value == 1
    assert made["media"]["energon_dataset"].tags["dagster/data_version"] == both.current()["fingerprint"]

    everything = job.execute_in_process(partition_key="web").get_asset_materialization_events()
    versions = {event.asset_key.path[0]: event.materialization.tags["dagster/data_version"] for event in everything}
    assert {name for name, version in versions.items() if version == "off"} == set(made["media"])


def test_ray_gives_the_same_bytes(media, ray_cluster):
    media.put(captioned(3) | captioned(3, 3, "more/")).build()
    local = media.published()
    media.configure(output="on-ray")
    media.command("run", "execution.engine=ray", env=ray_cluster.env)
    assert {name: (media.folder / "on-ray" / name).read_bytes() for name in local} == local


def test_the_manual(media, idefics, monkeypatch, capsys):
    page = (REPOSITORY / PAGE).read_text()
    assert [name for name in (*MEANINGS, *DOCUMENTS.names) if f"`{name}`" not in page] == []
    media.config.write_text(blocks(PAGE, "yaml")[0])
    media.put(captioned(2, folder="../photos/") | {"../llava/images/a.jpg": jpeg()})
    media.put({"../llava/instruct.json": json.dumps([{"image": "a.jpg", "conversations": turns("What?", "a cat")}])})
    settings = load_settings(media.config, [f"sources.chat.model={{processor: {idefics}, sequence_length: 256}}"])
    for name in ("photos", "chat"):
        with open_build(settings, name) as source:
            build_asset(source, "energon_dataset")
    monkeypatch.chdir(media.folder)
    code = "".join(blocks(PAGE, "python")).replace("HuggingFaceTB/SmolVLM-256M-Instruct", str(idefics))
    exec(code, {})
    assert media.table("chat").key[0] in capsys.readouterr().out
