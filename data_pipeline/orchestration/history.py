"""Opens the databases in Dagster's home, which several commands may share."""

import fcntl
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import dagster as dg

from data_pipeline.errors import UserError

DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")


def open_history(home: Path, overrides: dict[str, Any] | None = None) -> dg.DagsterInstance:
    """One process at a time: two that both find no databases would both create them, and leave them unusable."""
    with (home / "opening.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise UserError(
                f"Cannot lock {file.name}: {error.strerror}. Dagster's history needs a file system with locks: "
                "set DAGSTER_HOME to a folder on a local disk."
            ) from None
        for name in DATABASES:
            _mend(home / name)
        return dg.DagsterInstance.local_temp(str(home), overrides=overrides)


def _mend(path: Path) -> None:
    """A database that was created twice at once states two versions. Given none, Dagster works out the right one."""
    if not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                (versions,) = database.execute("SELECT count(*) FROM alembic_version").fetchone()
                if versions > 1:
                    database.execute("DELETE FROM alembic_version")
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"Cannot read Dagster's history in {path}: {error}. No dataset depends on it: "
            "move it away, or set DAGSTER_HOME to another folder."
        ) from None
