"""A run that is killed or interrupted, then the same command."""

import os
import shutil
import signal
import time

import dagster as dg
import pytest

from data_pipeline_tests import tiny

# The real command, but saving scores after every batch.
COMMAND = """
from data_pipeline.stages.text import by_text
by_text.SECONDS_BETWEEN_SAVES = 0
from data_pipeline.cli.app import main
main()
"""


def stop_at(project, pattern, how):
    process = project.start("-c", COMMAND, "run", program="python", start_new_session=True)
    while process.poll() is None and not any(project.out.glob(pattern)):
        time.sleep(0.002)
    # A terminal sends Ctrl-C to the whole process group; a kill hits the one process.
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    return process.communicate(timeout=60)[1], process.returncode


@pytest.fixture
def uninterrupted(project):
    for number in range(20):
        project.write(f"{number}.jsonl", tiny.texts(40, seed=number))
    work, published = project.build(), project.published()
    for folder in ("web", "_work"):
        shutil.rmtree(project.out / folder)
    return work, published


def test_kills_in_every_stage_end_in_the_same_bytes(project, uninterrupted):
    for pattern in ("_work/text/*", "_work/tokens/*/*", "_work/scores/*/*", "web/plots/*", "web/datasets/*/tokens.bin"):
        assert stop_at(project, pattern, signal.SIGKILL)[1] == -signal.SIGKILL
    project.command("run", "execution.workers=1")
    assert project.published() == uninterrupted[1]
    assert {path.suffix for path in (project.out / ".staging").iterdir()} == {".lock"}
    with dg.DagsterInstance.from_config(str(project.folder / ".dagster")) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", *["FAILURE"] * 5]


def test_a_run_killed_after_publishing_is_cleared_away(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.command("run")
    (unscored.out / ".staging/web.files").mkdir()
    assert "its last run was killed" in unscored.command("run")
    assert not (unscored.out / ".staging/web.files").exists()


def test_ctrl_c_keeps_the_scores_so_far(project, uninterrupted):
    printed, status = stop_at(project, "_work/scores/*/*", signal.SIGINT)
    assert status == 130 and "Interrupted" in printed and "Traceback" not in printed
    assert 0 < project.build()["scoring"] < uninterrupted[0]["scoring"]
    assert project.published() == uninterrupted[1]
