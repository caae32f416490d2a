"""Finds out what is out of date, on threads: listing a source may take longer than Dagster allows a tick."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import BLEND
from data_pipeline.stages.build import look_at
from data_pipeline.stages.status import publications, state_of, why_shared_stale, why_stale

# A tick has 60 seconds, and waits for looks up to three times.
PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Look:
    """What was found of a source, or of the blend and all else that spans the sources."""

    started: float
    state: str = ""
    """Changes when the user changes a source's files or settings."""
    reasons: list[str] = field(default_factory=list)
    """Why it is out of date."""
    published: str | None = None
    """The fingerprint of what is published."""
    error: str | None = None


def take_look(settings: Pipeline, name: str) -> Look:
    """`name` is a source's, or `BLEND`."""
    started = time.time()
    try:
        context = look_at(settings, name)
        state, reasons = ("", why_shared_stale(settings)) if name == BLEND else (state_of(context), why_stale(context))
        published = publications(context)[0].published()
        return Look(started, state, reasons, published.fingerprint if published else None)
    except Exception as error:  # Whatever is wrong with one source, the others are still to be built.
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return Look(started, error=message)


class Lookout:
    """Takes looks under one set of settings. One that a tick could not wait for goes on, and serves a later tick."""

    def __init__(self, settings: Pipeline) -> None:
        self.settings = settings
        self._under_way: dict[str, Future[Look]] = {}
        self._latest: dict[str, Look] = {}

    def look(self, names: Iterable[str]) -> dict[str, Look | None]:
        """The latest finished look at each, or None while the first is under way."""
        names = list(names)
        wait([self._start(name) for name in names if name not in self._under_way], PATIENCE_SECONDS)
        for name in names:
            if self._under_way[name].done():
                self._latest[name] = self._under_way.pop(name).result()
        return {name: self._latest.get(name) for name in names}

    def _start(self, name: str) -> Future[Look]:
        look = self._under_way[name] = Future()
        # Not on a pool, whose threads would keep a reloaded or stopped server alive.
        threading.Thread(target=lambda: look.set_result(take_look(self.settings, name)), daemon=True).start()
        return look
