"""Recovers from a damaged or missing intermediate file by discarding it; the stages then make what is absent."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.stages.build import Build
from data_pipeline.stages.home import SourceHome
from data_pipeline.store.tables import is_intact

log = logging.getLogger(__name__)

Home = TypeVar("Home", bound=SourceHome)
Result = TypeVar("Result")


def repairing(discard: Callable[[Home], None]) -> Callable[[Callable[[Home], Result]], Callable[[Home], Result]]:
    """Has a stage rebuild what turns out to be damaged, and makes a failing disk one clear message."""

    def decorate(compute: Callable[[Home], Result]) -> Callable[[Home], Result]:
        @wraps(compute)
        def repaired(build: Home) -> Result:
            try:
                try:
                    return compute(build)
                except DamagedFile as error:
                    log.warning("%s: %s; rebuilding it", build.name, error)
                    discard(build)
                    return compute(build)
            except OSError as error:
                where = error.filename or build.root.staging
                raise UserError(f"{where}: {error.strerror or error}. The published dataset is untouched.") from error

        return repaired

    return decorate


def stage(compute: Callable[[Build], Result]) -> Callable[[Build], Result]:
    """A stage of a text source."""
    return repairing(discard_damaged)(compute)


def discard_damaged(build: Build) -> None:
    """Checks every stored table, because damage seldom comes alone."""
    # Summaries vouch for the shards, and are cheap to make again from them.
    for folder in ("results", "receipts"):
        (build.work / folder).remove()
    tables = {file: size for file, size in build.work.files().items() if file.name.endswith(".parquet")}
    with build.track("checking stored files", sum(tables.values()), "bytes") as meter:
        for file, size in tables.items():
            if not is_intact(file):
                file.remove()
            meter.advance(size)
