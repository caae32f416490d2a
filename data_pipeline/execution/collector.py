"""Keeps Python's cycle collector from slowing a short run."""

import atexit
import gc


def collect_seldom() -> None:
    """Dagster, torch and transformers make a million lasting objects when imported.

    Searching those for cycles, over and over and once more at exit, would take a large part of a short run.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
