"""Ends runs whose process was killed. Dagster would show them as running for ever.

A run holds a locked file in Dagster's home, and removes it when it ends. A file that nobody holds is a killed run's.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil

LAUNCHED = [dg.DagsterRunStatus[name] for name in ("STARTING", "STARTED", "CANCELING")]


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
            _end(instance, sign.stem)
            sign.unlink()


def end_unstarted_runs(instance: dg.DagsterInstance, repository: dg.RepositoryDefinition) -> None:
    """Ends runs that were killed before they held a file. Call it in the server that starts the runs' processes."""
    if not isinstance(instance.run_launcher, dg.DefaultRunLauncher):  # Their processes are on other machines.
        return
    for record in instance.get_run_records(dg.RunsFilter(statuses=LAUNCHED)):
        run = record.dagster_run
        # Other projects may share the home. What "Materialize" starts has the same job's name in all, with a "__".
        is_own_job = repository.has_job(run.job_name) and not run.job_name.startswith("__")
        is_own = is_own_job or any(key in repository.assets_defs_by_key for key in run.asset_selection or ())
        if is_own and not (_folder(instance) / f"{run.run_id}.run").exists() and not _is_alive(instance, record):
            _end(instance, run.run_id)


def _is_alive(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    for entry in instance.all_logs(record.dagster_run.run_id, of_type=dg.DagsterEventType.ENGINE_EVENT):
        if pid := entry.get_dagster_event().engine_event_data.metadata.get("pid"):
            try:
                process = psutil.Process(int(str(pid.value)))
                # One that is younger than the event has only been given the same number.
                return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < entry.timestamp + 2
            except psutil.NoSuchProcess:
                return False
    # It has not named its process yet, and never will if it was an earlier server that set out to start it.
    return record.update_timestamp.timestamp() > psutil.Process().create_time()


def _end(instance: dg.DagsterInstance, run_id: str) -> None:
    if not (run := instance.get_run_by_id(run_id)) or run.is_finished:
        return
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run, "The run's process was killed while it was being cancelled.")
    else:
        instance.report_run_failed(run, "The run's process was killed. The next run carries on its work.")


def _folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory, "running")
