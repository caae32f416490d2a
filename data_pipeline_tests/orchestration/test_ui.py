"""One project's life under a running UI and daemon. The scenes share them, since they take long to start."""

from contextlib import ExitStack

from data_pipeline.execution.devices import taking_turns
from data_pipeline_tests import tiny
from data_pipeline_tests.orchestration.live import Ui
from data_pipeline_tests.test_docs import blocks


def test_a_project_under_the_ui(project):
    project.write("a.jsonl", tiny.texts(10))
    ui = Ui(project)
    try:
        for scene in (
            runs_by_hand_wait_for_the_sensors,
            a_typo_is_in_plain_sight,
            a_bad_file_comes_and_goes,
            a_new_source_is_built,
            an_override_holds_the_blend,
            interrupted_work_resumes_and_cancelled_work_does_not,
        ):
            scene(project, ui)
    finally:
        ui.kill()


def is_blended(project, *sources):
    arguments = project.out / "blend/data_args.txt"
    return all(project.current(source)["prefix"] in arguments.read_text() for source in sources)


def runs_by_hand_wait_for_the_sensors(project, ui):
    with ExitStack() as stack:
        with taking_turns("cpu", None):
            ui.start()
            ui.wait_until(lambda: ui.printed("Waiting for the CPU"))
            ui.materialize("web")
            command = project.start("run")
            stack.callback(command.kill)
            assert any("Waiting for the run" in line for line in command.stderr)
            ui.wait_until(lambda: ui.printed("Waiting for the run"))
        assert command.communicate(timeout=300) and command.returncode == 0
    ui.wait_until(lambda: ui.runs("web") == ["SUCCESS"] * 3 and ui.check() == "passed")


def a_typo_is_in_plain_sight(project, ui):
    right = project.config.read_text()
    project.config.write_text(right.replace('"scoring"', '"scorign"'))
    ui.wait_until(lambda: ui.check().startswith("ERROR") and "scorign" in ui.check())
    project.config.write_text(right)
    ui.wait_until(lambda: ui.check() == "passed")
    assert ui.printed("scorign") == 1


def a_bad_file_comes_and_goes(project, ui):
    (bad := project.folder / "raw/web/bad.jsonl").write_text("not JSON\n")
    ui.wait_until(lambda: "its last run failed" in ui.check())
    assert "indexed_dataset" in ui.red_assets()
    bad.unlink()
    ui.wait_until(lambda: ui.check() == "passed")
    assert ui.runs("web")[3:] == ["FAILURE", "SUCCESS"] and ui.red_assets() == []


def a_new_source_is_built(project, ui):
    project.write("a.jsonl", tiny.texts(5, seed=1), source="code")
    project.configure(sources={name: {"path": f"raw/{name}"} for name in ("web", "code")})
    ui.wait_until(lambda: ui.runs("code") == ["SUCCESS"] and ui.check() == "passed")
    assert project.current("code")["read"] == 5 and is_blended(project, "web", "code")
    assert ui.check("accounting") == "passed"


def an_override_holds_the_blend(project, ui):
    ui.materialize("web", blocks("docs/operation.md", "yaml")[0])
    ui.wait_until(lambda: "web: out of date" in ui.check() and "overrides" in ui.check())
    assert ui.check().startswith("ERROR") and project.current()["settings"]["sampling"]["quantiles"] == [0.1, 0.5]
    ui.materialize("web")
    ui.wait_until(lambda: ui.check() == "passed")
    assert is_blended(project, "web", "code")


def interrupted_work_resumes_and_cancelled_work_does_not(project, ui):
    with taking_turns("cpu", None):
        waits = ui.printed("Waiting for the CPU")
        for seed, source in enumerate(("web", "code"), 2):
            project.write("b.jsonl", tiny.texts(5, seed=seed), source=source)
        ui.wait_until(lambda: ui.printed("Waiting for the CPU") == waits + 2)
        ui.terminate("code")
        ui.wait_until(lambda: ui.runs("code")[-1] == "CANCELED")
        ui.stop()
        ui.kill()
    ui.start()
    ui.wait_until(lambda: ui.runs("web")[-2:] == ["FAILURE", "SUCCESS"])
    assert project.current()["read"] == 15 and ui.runs("code") == ["SUCCESS", "CANCELED"]
    assert "code: out of date" in ui.check() and "cancelled" in ui.check()
