"""Times the pipeline with scoring off through each interface, on each shape of source and at growing sizes."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.processes import BIN, measure, published, write_project
from benchmarks.shapes import SHAPES, Shape, write_source

STAGES = """
from data_pipeline.config.load import load_settings
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build

with open_build(load_settings("pipeline.yaml"), "web") as build:
    chain.index(build)
"""
OURS = BIN / "data-pipeline"
MATERIALIZE = "asset", "materialize", "-m", "data_pipeline.definitions", "--select", "*", "--partition", "web"
INTERFACES = {
    "Python": (sys.executable, "-c", STAGES),
    "`dagster asset materialize`": (BIN / "dagster", *MATERIALIZE),
    "`data-pipeline run`": (OURS, "run"),
}
LARGE = [Shape(4, 60_000, 2_500), Shape(40, 60_000, 2_500), Shape(20, 500_000, 60)]
REPEATABLE = ["plan", "inspect web --token 10000", "verify"]
CHANGES = [
    "run sampling.seed=1",
    "run sampling.token_budget=20k",
    "run exports.npy=true",
    "run exports.documents.format=jsonl",
    "run exports.documents.format=parquet",
    "clean",
]


def fresh_builds(corpus: str, folder: Path) -> Iterator[str]:
    """The memory is that of `run`."""
    ways = INTERFACES | {"`run` on Ray": (OURS, "run", "execution.engine=ray")}
    yield from _header("Source", "Size", *(f"{name}, s" for name in ways), "Memory, GB")
    write_project(folder, scoring=None)
    for name, shape in SHAPES.items():
        size, usages, results = _replace_source(corpus, shape, folder), [], set()
        for command in ways.values():
            shutil.rmtree(folder / "out", ignore_errors=True)
            usages.append(measure(*command, folder=folder))
            results.add(str(published(folder)["files"]))
        if len(results) > 1:
            sys.exit(f"{name}: the interfaces give different files.")
        yield _row(name, size, *(f"{usage.seconds:.1f}" for usage in usages), f"{usages[-2].memory / 1e9:.2f}")


def later_commands(corpus: str, folder: Path) -> Iterator[str]:
    names, columns = ("Tiny", "Mixed text", "Short documents", "Small files"), []
    write_project(folder, scoring=None)
    repeatable = {f"Up to date: {name}": command for name, command in INTERFACES.items()}
    repeatable |= {f"`{words}`": (OURS, *words.split()) for words in REPEATABLE}
    for name in names:
        _replace_source(corpus, SHAPES[name], folder)
        measure(OURS, "run", folder=folder)
        times = [median(measure(*own, folder=folder).seconds for _ in range(3)) for own in repeatable.values()]
        columns.append(times + [measure(OURS, *words.split(), folder=folder).seconds for words in CHANGES])
    yield from _header("Command", *(f"{name}, s" for name in names))
    for label, *times in zip([*repeatable, *(f"`{words}`" for words in CHANGES)], *columns, strict=True):
        yield _row(label, *(f"{seconds:.1f}" for seconds in times))


def growth(corpus: str, folder: Path) -> Iterator[str]:
    """Needs 30 GB of free disk."""
    yield from _header("Size", "`data-pipeline run`, s", "Memory, GB")
    write_project(folder, scoring=None)
    for shape in LARGE:
        size, usage = _replace_source(corpus, shape, folder), measure(OURS, "run", folder=folder)
        yield _row(size, f"{usage.seconds:.1f}", f"{usage.memory / 1e9:.2f}")


def _replace_source(corpus: str, shape: Shape, folder: Path) -> str:
    for old in ("raw", "out"):
        shutil.rmtree(folder / old, ignore_errors=True)
    return write_source(corpus, shape, folder / "raw")


def _header(*names: str) -> list[str]:
    return [_row(*names), "|---" + "|--:" * (len(names) - 1) + "|"]


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
