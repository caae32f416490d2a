"""A classifier's column beside `transformers` with sorted, padded batches. Start-up is included on both sides."""

import json
import random
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.comparison import Comparison
from benchmarks.processes import measure, run_pipeline, write_project
from benchmarks.texts import texts_of
from benchmarks.whole_run import documents_table
from data_pipeline.scoring.hardware import find_devices, has_native_bf16, usable_cores
from data_pipeline.store.pretrained import MODEL_FILES, download

MODEL, LABEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "POSITIVE"
TOLERANCE = 0.02
ONE_STEP = """
from data_pipeline.config.load import load_settings
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build

if __name__ == "__main__":
    with open_build(load_settings("pipeline.yaml"), "web") as build:
        chain.build_asset(build, "classifier_scores")
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    """The peer's precision and batch size are chosen beforehand, in a process that is not timed."""
    texts = sorted({text for text in texts_of(corpus) if text.strip()})
    texts = random.Random(0).sample(texts, min(len(texts), documents_in_a_minute()))
    (folder / "raw").mkdir()
    (folder / "raw/texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    files = download(MODEL, MODEL_FILES, "model")

    def run_peer(*way: object) -> tuple[float, Any]:
        usage = measure(sys.executable, "-m", "benchmarks.plain_classifier", files, LABEL, *way, folder=folder)
        return usage.seconds, json.loads((folder / "peer.json").read_text())

    dtype, size = run_peer()[1]
    peer_seconds, expected = run_peer(dtype, size)
    if dtype != "float32":
        expected = run_peer("float32", size)[1]

    write_project(folder, scoring=None, signals={"edu": {"classifier": MODEL, "label": LABEL}})
    (folder / "step.py").write_text(ONE_STEP)
    seconds = {"A classifier's column": measure(sys.executable, "step.py", folder=folder).seconds}
    shutil.rmtree(folder / "out")
    seconds["`run`, with a classifier"] = run_pipeline(folder).seconds
    error = np.abs(documents_table(folder)["edu"].to_numpy(float) - expected).max()
    if not error <= TOLERANCE:
        sys.exit(f"The pipeline's probabilities differ from those of transformers in float32 by up to {error:.4f}.")
    given, peer = f"{len(texts):,} documents, DistilBERT", f"`transformers` in {dtype}, sorted batches of {size}"
    for job, own in seconds.items():
        yield Comparison(job, given, peer, peer_seconds, own)


def documents_in_a_minute() -> int:
    """Roughly, for the peer."""
    device = find_devices("auto")[0]
    return 200_000 if device.type == "cuda" else usable_cores() * (400 if has_native_bf16(device) else 100)
