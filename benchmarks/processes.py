"""Runs whole commands for the benchmarks: their time, and the memory of all their processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Usage:
    seconds: float
    memory: int
    """The peak over time of the process tree's resident bytes, without mapped files."""

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s {self.memory / 1e9:5.2f} GB"


def measure(*command: object, folder: Path) -> Usage:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log)
        while True:
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(0.1)
                break
            with suppress(psutil.NoSuchProcess):
                tree = [member.memory_info() for member in (process, *process.children(recursive=True))]
                peak = max(peak, sum(info.rss - getattr(info, "shared", 0) for info in tree))
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    return Usage(seconds, peak)


def write_project(folder: Path, **settings: Any) -> None:
    """With one source, `web`, unless `settings` says otherwise."""
    defaults = {"tokenizer": {"name": "openai-community/gpt2"}, "sources": {"web": {"path": "raw"}}}
    (folder / "pipeline.yaml").write_text(json.dumps(defaults | settings))
    (folder / "dagster.yaml").write_text((Path(__file__).parent.parent / "dagster.yaml").read_text())


def run_pipeline(folder: Path, *overrides: str) -> Usage:
    return measure(BIN / "data-pipeline", "run", *overrides, folder=folder)


def published(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "out/web/current.json").read_text())
