"""Runs the benchmarks, and prints the tables of docs/performance.md.

    python -m benchmarks CORPUS [PART...]

CORPUS is a folder of real text, some of it Chinese, in any format that the pipeline reads. Run it on an idle machine.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

from benchmarks import functions, interfaces, word_models
from benchmarks.comparison import HEADER

AGAINST_PEERS = [
    "whole_run",
    "unscored",
    "preprocess",
    "curation",
    "classifier",
    "word_models",
    "training",
    "retro",
    "multimodal",
]
TABLES = {
    "shapes": interfaces.fresh_builds,
    "commands": interfaces.later_commands,
    "growth": interfaces.growth,
    "functions": functions.overhead,
    "resembles": word_models.resembles,
}


def show(rows: Callable[[str, Path], Iterator[object]], corpus: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for row in rows(corpus, Path(folder)):
            print(row, flush=True)


def main() -> None:
    parts = [*AGAINST_PEERS, *TABLES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=os.path.abspath)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"default: all of {', '.join(parts)}")
    arguments = parser.parse_args()
    if unknown := set(chosen := arguments.parts or parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; there are: {', '.join(parts)}")
    for number, name in enumerate(name for name in AGAINST_PEERS if name in chosen):
        if not number:
            print(HEADER)
        show(import_module(f"benchmarks.{name}").compare, arguments.corpus)
    for name in (name for name in TABLES if name in chosen):
        print()
        show(TABLES[name], arguments.corpus)


if __name__ == "__main__":
    main()
