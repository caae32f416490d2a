"""Ends runs whose process was killed. Dagster would show them as running for ever.

A run holds a locked file in Dagster's home, and removes it when it ends. A file that nobody holds is a killed run's.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg


@contextmanager
def sign_of_life(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    sign = _folder(instance) / f"{run_id}.run"
    sign.parent.mkdir(parents=True, exist_ok=True)
    # Locked before it gets its name, so that it is never seen unheld.
    with sign.with_suffix(".new").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        sign.with_suffix(".new").rename(sign)
        try:
            yield
        finally:
            sign.unlink(missing_ok=True)


def end_killed_runs(instance: dg.DagsterInstance) -> None:
    for sign in _folder(instance).glob("*.run"):
        with suppress(BlockingIOError, FileNotFoundError), sign.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not sign.exists():  # It ended well while this was being opened.
                continue
            if (run := instance.get_run_by_id(sign.stem)) and not run.is_finished:
                instance.report_run_failed(run, "The run's process was killed. The next run carries on its work.")
            sign.unlink()


def _folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory, "running")
