"""What a user's function that does nothing adds to a whole `data-pipeline run`."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import run_pipeline, write_project
from benchmarks.shapes import SHAPES, write_source

CODE = """
import numpy as np

def by_record(record):
    return 1.5

def batched(table):
    return np.ones(len(table))
"""
WAYS = {
    "none": {},
    "by record": {"mine": {"function": "rules.py:by_record"}},
    "batched": {"mine": {"function": "rules.py:batched", "batched": True}},
}
ROUNDS = 3


def overhead(corpus: str, folder: Path) -> Iterator[str]:
    """The ways take turns, and each keeps its best round."""
    yield "| Source | No function, s | By record, s | Batched, s | Added by record, µs a record |"
    yield "|---|--:|--:|--:|--:|"
    (folder / "rules.py").write_text(CODE)

    def seconds(signals: dict) -> float:
        shutil.rmtree(folder / "out", ignore_errors=True)
        write_project(folder, scoring=None, signals=signals)
        return run_pipeline(folder).seconds

    for name in ("Short documents", "Mixed text"):
        shutil.rmtree(folder / "raw", ignore_errors=True)
        size, records = write_source(corpus, shape := SHAPES[name], folder / "raw"), shape.files * shape.documents
        best = list(map(min, zip(*([seconds(way) for way in WAYS.values()] for _ in range(ROUNDS)), strict=True)))
        times = " | ".join(f"{each:.1f}" for each in best)
        yield f"| {name}: {size} | {times} | {(best[1] - best[0]) / records * 1e6:.1f} |"
