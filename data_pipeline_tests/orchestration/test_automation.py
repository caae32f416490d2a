"""The sensor and the schedule, tick by tick. `test_ui.py` has them under Dagster's daemon."""

import shutil
import subprocess
import sys
import threading

import dagster as dg
import pytest
from dagster._core.events import EngineEventData

from data_pipeline.orchestration import automation, looks, resource
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.stages.chain import publish_blend
from data_pipeline.store.output import claim
from data_pipeline_tests import tiny

CHECK = dg.AssetCheckKey(dg.AssetKey("training_blend"), "up_to_date")


@pytest.fixture
def tick(unscored, monkeypatch):
    """Evaluates the sensor once, and returns the sources that it asks for."""
    monkeypatch.setattr(looks, "PATIENCE_SECONDS", 300)
    definitions, cursor = build_definitions(unscored.config), [None]

    def reload():
        nonlocal definitions
        definitions = build_definitions(unscored.config)

    def tick():
        context = dg.build_sensor_context(instance=instance, cursor=cursor[0], definitions=definitions)
        result = definitions.resolve_sensor_def("source_changed").evaluate_tick(context)
        cursor[0], tick.said = result.cursor, result.skip_message
        return [request.partition_key or "blend" for request in result.run_requests]

    def run(source="web", *overrides, by_hand=False):
        """Returns whether it succeeded."""
        settings = {"config_file": str(unscored.config), "overrides": list(overrides)}
        result = definitions.resolve_job_def(JOB).execute_in_process(
            {"resources": {"pipeline": {"config": settings}}},
            instance=instance,
            partition_key=None if source == "blend" else source,
            asset_selection=[CHECK.asset_key] if source == "blend" else None,
            tags={} if by_hand or overrides else {"dagster/sensor_name": "source_changed"},
            raise_on_error=False,
        )
        return result.success

    def settle():
        """Ticks, and makes the runs asked for, until there are no more. Returns those."""
        asked = tick() + tick() + tick()
        for source in asked:
            run(source)
        return asked and asked + settle()

    def check():
        found = instance.get_latest_asset_check_evaluation_record(CHECK).evaluation
        return "passed" if found.passed else f"{found.severity.value}: {found.description}"

    with dg.DagsterInstance.ephemeral() as instance:
        tick.instance, tick.reload, tick.run, tick.settle, tick.check = instance, reload, run, settle, check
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
    assert on_schedule(unscored) == ["code"]


def on_schedule(project):
    definitions = build_definitions(project.config)
    with dg.DagsterInstance.from_config(str(project.folder)) as instance:
        context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
        result = definitions.resolve_schedule_def("build_stale_sources").evaluate_tick(context)
    return [request.partition_key for request in result.run_requests]


@pytest.fixture
def built(unscored, tick):
    unscored.write("a.jsonl", tiny.texts(3))
    assert tick.settle() == ["web"] and tick.check() == "passed"
    return unscored


def add_run(instance, status):
    return instance.add_run(dg.DagsterRun(JOB, status=status, tags={"dagster/partition": "web"}))


@pytest.mark.parametrize(("gone", "asked"), [("", "web"), ("web/datasets", "web"), ("blend", "blend")])
def test_what_vanishes_from_the_output_is_rebuilt(built, tick, gone, asked):
    arguments = (built.out / "blend/data_args.txt").read_text()
    shutil.rmtree(built.out / gone)
    assert tick() == [asked] and tick.check() == f"WARN: Not up to date yet: {asked}"
    assert tick.run(asked) and tick.settle() == [] and tick.check() == "passed"
    assert (built.out / "blend/data_args.txt").read_text() == arguments


def test_a_failed_run_is_explained_and_not_repeated(built, tick):
    broken = built.folder / "raw/web/b.jsonl"
    broken.write_text("not JSON\n")
    assert tick.settle() == ["web"]
    assert tick.check().startswith("ERROR: web: out of date") and "b.jsonl" in tick.said.partition("The error")[2]
    tick.reload()
    assert tick.settle() == []
    broken.unlink()
    assert tick.settle() == ["web"] and tick.check() == "passed"


@pytest.mark.parametrize("source", ["web", "blend"])
def test_sound_data_is_not_left_red_by_a_mistyped_override(built, tick, source):
    assert not tick.run(source, "sampling.sed=1")
    assert tick.settle() == [source] and tick.check() == "passed"


@pytest.mark.parametrize(("held", "override"), [("web", "sampling.seed=9"), ("blend", "blend.token_budget=100")])
def test_the_check_says_that_an_override_holds_the_blend(built, tick, held, override):
    assert tick.run("web", override) and tick.settle() == []
    assert tick.check().startswith(f"ERROR: {held}: out of date") and "without overrides" in tick.check()
    assert tick.run(held, by_hand=True) and tick.settle() == [] and tick.check() == "passed"


def test_a_drop_reaches_the_blend_once_another_sources_override_is_written_down(built, tick):
    sources = {name: {"path": f"raw/{name}"} for name in ("web", "wiki")}
    built.configure(sources=sources)
    built.write("a.jsonl", tiny.texts(3, seed=1), source="wiki")
    tick.reload()
    assert tick.settle() == ["wiki"] and tick.run("web", "sources.web.sampling.seed=9")
    built.write("b.jsonl", tiny.texts(3, seed=2), source="wiki")
    assert tick.settle() == ["wiki"] and tick.check().startswith("ERROR: web: out of date")
    built.configure(sources=sources | {"web": {"path": "raw/web", "sampling": {"seed": 9}}})
    assert tick.settle() == ["blend"] and tick.check() == "passed"
    assert built.current("wiki")["prefix"] in (built.out / "blend/data_args.txt").read_text()


def test_a_failed_run_does_not_leave_red_an_asset_that_its_source_lacks(built, tick):
    built.configure(sources={"web": {"path": "raw/web"}, "wiki": {"path": "raw/wiki", "exports": {"npy": {}}}})
    built.write("a.jsonl", tiny.texts(3, seed=1), source="wiki")
    tick.reload()
    assert tick.settle() == ["wiki"] and not tick.run("web", "sampling.sed=1")
    assert tick.settle() == ["web"] and tick.check() == "passed"
    sources = dg.StaticPartitionsDefinition(["web", "wiki"])
    assert (
        tick.instance.get_status_by_partition(dg.AssetKey("npy_export"), ["web"], sources)["web"].name == "MATERIALIZED"
    )


def test_a_source_that_states_a_default_has_changed(unscored, tick):
    unscored.configure(
        sampling={"seed": 1}, sources={"web": {"path": "raw/web", "sampling": {"drop_duplicates": True}}}
    )
    unscored.write("a.jsonl", tiny.texts(3))
    assert tick.settle() == ["web"]
    unscored.configure(sources={"web": {"path": "raw/web", "sampling": {"drop_duplicates": True, "seed": 0}}})
    assert tick.settle() == ["web"] and unscored.current()["settings"]["sampling"]["seed"] == 0


def test_a_trial_leaves_the_check_passing(built, tick):
    assert tick.run("web", "sources.web.limit=2") and tick.settle() == [] and tick.check() == "passed"


def test_a_source_that_is_away_for_a_while_has_not_changed(built, tick):
    assert tick.run("web", "sampling.seed=9")
    (built.folder / "raw").rename(built.folder / "away")
    assert tick.settle() == [] and "raw" in tick.check()
    (built.folder / "away").rename(built.folder / "raw")
    assert tick.settle() == [] and "overrides" in tick.check()


def test_a_run_that_is_always_killed_is_tried_three_times_and_again_after_a_restart(built, tick):
    built.write("b.jsonl", tiny.texts(3, seed=1))
    assert tick() == []
    for _ in range(3):
        assert [tick(), tick()] == [["web"], []]
        tick.instance.report_run_failed(add_run(tick.instance, dg.DagsterRunStatus.STARTED))
    assert tick() == [] and "3 runs" in tick.check()
    tick.reload()
    assert tick.settle() == ["web"] and tick.check() == "passed"


@pytest.mark.parametrize(("status", "asked"), [("STARTING", ["web"]), ("STARTED", ["web"]), ("CANCELING", [])])
def test_a_run_that_is_killed_before_its_first_step_is_ended(built, tick, monkeypatch, status, asked):
    monkeypatch.setattr(dg.DagsterInstance, "run_launcher", dg.DefaultRunLauncher())
    built.write("b.jsonl", tiny.texts(3, seed=1))
    assert [tick(), tick()] == [[], ["web"]]
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        run, other = add_run(tick.instance, dg.DagsterRunStatus[status]), dg.DagsterRun("of_another_project")
        other = tick.instance.add_run(other.with_status(dg.DagsterRunStatus.STARTED))
        for each in (run, other):
            tick.instance.report_engine_event("Started", each, EngineEventData.in_process(process.pid))
        assert tick() == [] and "waiting for its run to end" in tick.said
        process.kill()
    assert tick() == asked and (asked or "was cancelled" in tick.said)
    assert not tick.instance.get_run_by_id(other.run_id).is_finished


def test_a_command_that_was_stopped_stays_stopped(built, tick, monkeypatch):
    def press_ctrl_c(*_, **__):
        raise KeyboardInterrupt

    built.write("b.jsonl", tiny.texts(3, seed=1))
    assert tick() == []
    with monkeypatch.context() as patch:
        patch.setattr(resource, "open_build", press_ctrl_c)
        assert not tick.run(by_hand=True)
    assert tick.settle() == [] and "was cancelled" in tick.check()
    built.write("c.jsonl", tiny.texts(3, seed=2))
    assert tick.settle() == ["web"] and tick.check() == "passed"


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"samplng": {}}, "samplng"),
        ({"schedule": "daily"}, "cron"),
        ({"sources": {"web": {"path": "raw/wbe"}}}, "raw/wbe"),
        ({"tokenizer": {"name": "./nowhere"}}, "nowhere"),
        ({"output": "nosuchscheme://out"}, "nosuchscheme"),
    ],
)
def test_a_wrong_setting_fails_the_check_and_is_printed_once(built, tick, capfd, wrong, named):
    right = built.config.read_text()
    built.configure(**wrong)
    capfd.readouterr()
    assert tick.settle() == [] and tick.check().startswith("ERROR") and named in tick.check()
    assert len([line for line in capfd.readouterr().err.splitlines() if named in line]) == 1
    built.config.write_text(right)
    assert tick.settle() == [] and tick.check() == "passed"


def test_a_source_that_is_slow_to_list_is_built_and_delays_no_other(unscored, tick, monkeypatch):
    listed, take_look = threading.Event(), looks.take_look

    def slowly(settings, name):
        assert name != "large" or listed.wait(300)
        return take_look(settings, name)

    def first_request():
        return next(filter(None, iter(tick, None)))

    unscored.configure(schedule="0 3 * * *", sources={name: {"path": f"raw/{name}"} for name in ("large", "web")})
    for name in ("large", "web"):
        unscored.write("a.jsonl", tiny.texts(3, seed=len(name)), source=name)
    tick.reload()
    monkeypatch.setattr(looks, "take_look", slowly)
    monkeypatch.setattr(looks, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(automation, "QUIET_SECONDS", 0)
    try:
        assert on_schedule(unscored) == ["large", "web"]
        assert first_request() == ["web"]
        assert tick() == [] and "large: its files are still being listed" in tick.said
    finally:
        listed.set()
    assert first_request() == ["large"]
