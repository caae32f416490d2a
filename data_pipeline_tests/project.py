"""A project folder, driven as a user would, and read back with megatron-core and pandas."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd

from data_pipeline.config.load import load_settings
from data_pipeline.stages import chain
from data_pipeline.stages.build import look_at, open_build
from data_pipeline.stages.clean import old_versions, unused_work
from data_pipeline.stages.steps import owners
from data_pipeline.store.output import claim

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parent.parent


class Project:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.config, self.out = folder / "pipeline.yaml", folder / "out"
        (folder / "raw/web").mkdir(parents=True)
        (folder / "dagster.yaml").write_text((REPOSITORY / "dagster.yaml").read_text())
        self.given = {
            "tokenizer": {"name": str(model)},
            "scoring": {"model": str(model), "window": 64, "precision": "fp32"},
            "execution": {"device": "cpu"},
            "sources": {"web": {"path": "raw/web"}},
        }
        self.configure()

    def configure(self, **sections):
        self.given |= sections
        self.config.write_text(json.dumps(self.given))

    def write(self, name, records, source="web"):
        """A string stands for a record with that text."""
        path = self.folder / "raw" / source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps({"text": r} if isinstance(r, str) else r) + "\n" for r in records))
        return path

    def settings(self, *overrides):
        return load_settings(self.config, overrides)

    def look(self, *overrides, source="web"):
        return look_at(self.settings(*overrides), source)

    def build(self, *overrides, source="web"):
        """Runs the stages in this process. Returns the amount of work done, by activity."""
        with open_build(self.settings(*overrides), source) as build:
            for stage in (chain.ingest, chain.tokenize, chain.score, chain.sample, chain.index):
                stage(build)
            return {activity: meter.done for activity, meter in build.meters.items() if meter.done}

    def clean(self, *overrides, scores=False):
        """Does in this process what the command does for an output that is up to date. Returns what it removed."""
        settings, removed = self.settings(*overrides), []

        def remove(unused):
            for place in (place for places in unused.values() for place in places):
                place.remove()
                removed.append(str(place))

        for name in owners(settings):
            with open_build(settings, name) as owner:
                remove(old_versions(owner))
        with claim(settings.output, "_clean", alone=True) as output:
            remove(unused_work(output, scores=scores))
        return removed

    def start(self, *arguments, program="data-pipeline", env=None, **options):
        command = [str(BIN / program), *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | (env or {}), text=True, **options)

    def command(self, *arguments, status=0, **options):
        """Returns all that it printed."""
        process = self.start(*arguments, stderr=subprocess.STDOUT, **options)
        try:
            printed, _ = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == status, printed
        return printed

    def current(self, source="web"):
        return json.loads((self.out / source / "current.json").read_text())

    def table(self, source="web"):
        return pd.read_parquet(self.out / self.current(source)["documents"])

    def sequences(self, source="web"):
        return megatron_sequences(self.out / self.current(source)["prefix"])

    def published(self, source="web"):
        """The bytes of `current.json` and of every file that it names."""
        names = [f"{source}/current.json", *self.current(source)["files"]]
        return {name: (self.out / name).read_bytes() for name in names}


def megatron_sequences(prefix):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It misses its optional GPU libraries.
        from megatron.core.datasets.indexed_dataset import IndexedDataset

    dataset = IndexedDataset(str(prefix))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[number].tolist() for number in range(len(dataset))]
