import contextlib
import os
import signal
import socket
import time

import dagster as dg
import pytest

from data_pipeline.orchestration import automation
from data_pipeline.orchestration.project import build_definitions
from data_pipeline.stages.chain import publish_blend
from data_pipeline.store.output import claim
from data_pipeline_tests import tiny


@pytest.fixture
def tick(unscored):
    """Evaluates the sensor once, and returns the sources that it asks for."""
    definitions, cursor = build_definitions(unscored.config), [None]

    def reload():
        nonlocal definitions
        definitions = build_definitions(unscored.config)

    def tick():
        context = dg.build_sensor_context(instance=instance, cursor=cursor[0], definitions=definitions)
        result = definitions.resolve_sensor_def("source_changed").evaluate_tick(context)
        cursor[0] = result.cursor
        return [request.partition_key or "blend" for request in result.run_requests]

    with dg.DagsterInstance.ephemeral() as instance:
        tick.instance, tick.reload = instance, reload
        yield tick


def test_the_sensor_waits_for_files_to_stop_growing(unscored, tick):
    assert tick() == []
    for count in (1, 2, 3):
        unscored.write("a.jsonl", tiny.texts(count))
        assert tick() == []
    assert [tick(), tick()] == [["web"], []]


def test_the_sensor_follows_the_settings_but_leaves_an_override_alone(unscored, tick):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.build()
    publish_blend(unscored.settings())
    assert [tick(), tick()] == [[], []]
    unscored.build("sampling.seed=9")
    assert [tick(), tick()] == [[], []]
    for seed in (1, 0, 1):  # A state that comes back gets a run again.
        unscored.configure(sampling={"seed": seed})
        assert [tick(), tick()] == [[], ["web"]]
        unscored.build()


def test_the_sensor_waits_for_a_run_under_way(unscored, tick):
    unscored.write("a.jsonl", tiny.texts(3))
    with claim(str(unscored.out), "web"):
        assert [tick(), tick(), tick()] == [[], [], []]
    assert tick() == ["web"]


def test_the_sensor_asks_for_a_missing_blend(unscored, tick):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.build()
    assert [tick(), tick(), tick()] == [[], ["blend"], []]
    broken = unscored.write("b.jsonl.gz", ["not gzip"])
    assert [tick(), tick()] == [[], ["web"]]
    broken.unlink()
    assert [tick(), tick(), tick()] == [[], ["blend"], []]


def test_a_change_to_the_blend_during_a_run_is_not_lost(unscored, tick):
    unscored.write("a.jsonl", tiny.texts(3))
    assert [tick(), tick()] == [[], ["web"]]
    run, earlier = tick.instance.add_run(dg.DagsterRun("any", status=dg.DagsterRunStatus.STARTED)), unscored.settings()
    unscored.configure(blend={"token_budget": 1000})
    assert tick() == []
    unscored.build()
    publish_blend(earlier)
    tick.instance.delete_run(run.run_id)
    assert [tick(), tick()] == [["blend"], []]


def test_a_source_does_not_wait_for_one_that_has_priority(unscored, tick):
    unscored.configure(
        sources={"web": {"path": "raw/web", "curation": {"near_duplicates": {"priority": "wiki"}}}}
        | {"wiki": {"path": "raw/wiki"}}
    )
    for name in ("web", "wiki"):
        unscored.write("a.jsonl", tiny.texts(3), source=name)
    tick.reload()
    assert [tick(), tick(), tick()] == [[], ["web", "wiki"], []]


def test_the_schedule_builds_only_what_is_stale(unscored, monkeypatch):
    monkeypatch.setattr(automation, "QUIET_SECONDS", 0)
    unscored.configure(schedule="0 3 * * *", sources={name: {"path": f"raw/{name}"} for name in ("web", "code")})
    for name in ("web", "code"):
        unscored.write("a.jsonl", tiny.texts(3), source=name)
    unscored.build()
    definitions = build_definitions(unscored.config)
    with dg.DagsterInstance.from_config(str(unscored.folder)) as instance:
        context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
        result = definitions.resolve_schedule_def("build_stale_sources").evaluate_tick(context)
    assert [request.partition_key for request in result.run_requests] == ["code"]


def test_a_new_source_is_built_under_a_running_daemon(unscored):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.build()
    publish_blend(unscored.settings())
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    log = unscored.folder / "ui.log"

    def wait_until(condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert ui.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as file:
        ui = unscored.start("ui", "--port", port, stdout=file, stderr=file, start_new_session=True)
    try:
        wait_until(is_listening)
        unscored.write("a.jsonl", tiny.texts(4, seed=1), source="code")
        unscored.write("b.jsonl", tiny.texts(2, seed=2))
        unscored.configure(sources={name: {"path": f"raw/{name}"} for name in ("web", "code")})
        wait_until(lambda: "/code/" in (unscored.out / "blend/data_args.txt").read_text())
        assert (unscored.current("web")["kept"], unscored.current("code")["kept"]) == (5, 4)
    finally:
        ui.send_signal(signal.SIGINT)
        try:
            ui.wait(60)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(ui.pid, signal.SIGKILL)
