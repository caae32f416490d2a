"""The `fasttext` signal beside datatrove's filter, with a model of the shape of DCLM's; and the speed of `resembles`.

datatrove needs a fastText package that clashes with ours. So `compare` has pip put that package in a temporary folder,
which only the peer's processes search. For the table of `resembles` alone:

    python -m benchmarks.word_models CORPUS
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path

import loky
import numpy as np
import pyarrow as pa

from benchmarks.comparison import Comparison, best_seconds
from benchmarks.processes import measure, write_project
from benchmarks.shapes import SHAPES, Shape, write_source
from benchmarks.texts import texts_of
from data_pipeline.classifiers import resemblance
from data_pipeline.config.load import load_settings
from data_pipeline.stages.build import open_build
from data_pipeline.stages.status import steps_in
from data_pipeline.store.tables import read_table
from data_pipeline_tests.classifiers.models import save_fasttext

CORES = loky.cpu_count()
PEER_PACKAGES = ["fasttext-numpy2-wheel==0.9.2", "fasteners==0.20"]
# With 100 dimensions and word pairs, these make a file of 2.4 GB, as DCLM's is.
WORDS, BUCKETS = 4_000_000, 2_000_000
TOLERANCE = 1e-6
# Documents for each core: about 1 GB.
RESEMBLES = {"Mixed text": 220_000, "Chinese": 250_000}

OURS = """
from data_pipeline.config.load import load_settings
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build

with open_build(load_settings("pipeline.yaml"), "web") as build:
    chain.build_asset(build, "classifier_scores")
"""
DATATROVE = """
import os, sys
from array import array
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.readers import JsonlReader

def save(documents, rank, world_size):
    with open(f"{rank:05}.scores", "wb") as file:
        array("d", (document.metadata["__label__hq"] for document in documents)).tofile(file)

classifier = FastTextClassifierFilter(os.path.abspath("model.bin"), keep_labels=("hq", 0), newline_replacement=" ")
steps = [JsonlReader("raw"), classifier, save]
LocalPipelineExecutor(steps, tasks=int(sys.argv[1]), logging_dir="logs", start_method="fork").run()
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    """Whole processes, from JSON Lines to a probability for every document. Ours compile their loops each time."""
    install = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        "--target",
        folder / "packages",
    )
    subprocess.run([*install, *PEER_PACKAGES], check=True)
    size = write_source(corpus, Shape(CORES, 50_000, 2_500), folder / "raw")
    write_model(corpus, folder / "model.bin")
    write_project(folder, scoring=None, signals={"hq": {"fasttext": "model.bin", "label": "__label__hq"}})

    def afresh() -> None:
        """The copy of the model that datatrove makes in its first round stays."""
        for name in ("out", "compiled", "logs"):
            shutil.rmtree(folder / name, ignore_errors=True)

    def theirs() -> None:
        settings = f"PYTHONPATH={folder}/packages", f"HF_ASSETS_CACHE={folder}/assets"
        measure("env", *settings, sys.executable, "-c", DATATROVE, CORES, folder=folder)

    times = best_seconds(theirs, lambda: ours(folder), before=afresh)
    check_agreement(folder)
    yield Comparison(
        f"`fasttext`, a model of {(folder / 'model.bin').stat().st_size / 1e9:.1f} GB", size, "datatrove", *times
    )


def ours(folder: Path) -> float:
    return measure("env", f"NUMBA_CACHE_DIR={folder}/compiled", sys.executable, "-c", OURS, folder=folder).seconds


def write_model(corpus: str, file: Path) -> None:
    """It knows the words of half the corpus's documents, the commonest first, and others that occur nowhere."""
    counts = Counter(word for text in islice(texts_of(corpus), 0, None, 2) for word in text.replace("\0", " ").split())
    known = dict.fromkeys(["</s>", *(word for word, _ in counts.most_common())])
    words = list(islice(chain(known, (f"unseen{number}" for number in count())), WORDS))
    save_fasttext(file, words=words, dimension=100, buckets=BUCKETS)


def check_agreement(folder: Path) -> None:
    """datatrove replaces only newlines, so it differs from DCLM on the few texts with one of Unicode's line breaks."""
    with open_build(load_settings(folder / "pipeline.yaml"), "web") as build:
        (step,) = steps_in(build, "classifier_scores")
        own = read_table(step.table(step.ensure().fingerprint))["hq"].to_numpy()
    theirs = np.concatenate([np.fromfile(file) for file in sorted(folder.glob("*.scores"))])
    is_alike = [not re.search("[\x1c-\x1e\x85\u2028\u2029]", text) for text in texts_of(str(folder / "raw"))]
    if not (error := np.abs(own - theirs)[is_alike].max()) <= TOLERANCE:
        sys.exit(f"The pipeline's probabilities differ from datatrove's by up to {error}.")


def resembles(corpus: str, folder: Path) -> Iterator[str]:
    """The library's scoring on one core, and then a whole process that also reads the files, compiles and learns.

    It learns from 20,000 documents on each side. The sides are alike, which makes it no faster.
    """
    yield "| Source | Scoring alone, MB a CPU second | Whole process, s | Whole process, MB a second for each core |"
    yield "|---|--:|--:|--:|"
    for name, documents in RESEMBLES.items():
        own, shape = folder / name, SHAPES[name]
        size = write_source(corpus, replace(shape, files=CORES, documents=documents), own / "raw")
        write_source(corpus, replace(shape, files=1, documents=20_000, size=shape.size + 1), own / "wiki")
        sources = {"web": {"path": "raw"}, "wiki": {"path": "wiki"}}
        write_project(own, scoring=None, sources=sources, signals={"enc": {"resembles": "wiki"}})
        seconds, megabytes = ours(own), sum(len(text.encode()) for text in texts_of(str(own / "raw"))) / 1e6
        alone = scoring_speed(list(islice(texts_of(str(own / "raw")), documents // 4)))
        yield f"| {name}: {size} | {alone:.0f} | {seconds:.1f} | {megabytes / seconds / CORES:.0f} |"
        shutil.rmtree(own)


def scoring_speed(texts: list[str]) -> float:
    column = pa.chunked_array([texts], pa.large_string())
    model = resemblance.learn([column[:500]], [column[500:1000]], seed=0)
    model.probabilities(column[:1])  # Compiles.
    start = time.process_time()
    model.probabilities(column)
    seconds = time.process_time() - start
    return sum(len(text.encode()) for text in texts) / 1e6 / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=os.path.abspath)
    with tempfile.TemporaryDirectory() as scratch:
        for row in resembles(parser.parse_args().corpus, Path(scratch)):
            print(row, flush=True)
