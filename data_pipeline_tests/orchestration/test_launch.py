"""`run` and Dagster's home: commands that start together, and failures that belong to no step."""

import errno
import fcntl
import multiprocessing
import os
import sqlite3
from contextlib import closing

import pytest

from data_pipeline.cli.project import dagster_home
from data_pipeline.errors import UserError
from data_pipeline.orchestration import killed_runs
from data_pipeline.orchestration.history import DATABASES, open_history
from data_pipeline.orchestration.launch import Launcher
from data_pipeline_tests import tiny


def versions(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT * FROM alembic_version").fetchall()


def open_together(homes, barrier):
    for home in homes:
        barrier.wait(120)
        try:
            open_history(home).dispose()
        except Exception:
            barrier.abort()
            raise


def test_first_commands_that_start_together_share_a_home(tmp_path):
    homes, context = [tmp_path / str(number) for number in range(4)], multiprocessing.get_context("spawn")
    for home in homes:
        home.mkdir()
    barrier = context.Barrier(2)
    processes = [context.Process(target=open_together, args=(homes, barrier)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert len({tuple(versions(home / name)) for home in homes for name in DATABASES}) == 1


def test_a_home_that_was_created_twice_is_mended(unscored):
    unscored.write("a.jsonl", tiny.texts(3))
    home = dagster_home(unscored.config)
    assert Launcher(unscored.config, [], home).run("web", []) == {}
    for name in DATABASES:
        with closing(sqlite3.connect(home / name)) as database, database:
            database.execute("INSERT INTO alembic_version VALUES ('7e2f3204cf8e')")
    assert Launcher(unscored.config, [], home).run("web", []) == {}
    with open_history(home) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, True]


def test_a_damaged_history_is_named(tmp_path):
    (tmp_path / "history").mkdir()
    (tmp_path / "history/runs.db").write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match=r"history/runs\.db: file is not a database"):
        open_history(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_failure_outside_a_step_shows_its_error(unscored, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    unscored.write("a.jsonl", tiny.texts(3))
    launcher = Launcher(unscored.config, [], dagster_home(unscored.config))
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert os.strerror(code) in launcher.run("web", [])["web"]
    assert os.strerror(code) in launcher.run(None, [])["blend"]
    with pytest.raises(UserError, match=f"{os.strerror(code)}.*DAGSTER_HOME"):
        Launcher(unscored.config, [], dagster_home(unscored.config))


def test_an_interrupted_system_call_is_not_taken_for_ctrl_c(unscored, monkeypatch):
    def fail(_):
        raise InterruptedError("by the file server")

    monkeypatch.setattr(killed_runs, "_folder", fail)
    assert "by the file server" in Launcher(unscored.config, [], dagster_home(unscored.config)).run("web", [])["web"]
