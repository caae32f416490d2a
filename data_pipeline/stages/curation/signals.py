"""What curation measures of each shard. No threshold enters these keys, so a changed limit measures nothing again."""

from functools import partial
from importlib import import_module

import pyarrow as pa

from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.column_steps import Measure, ShardStep
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import PlacedShard

CURATED_CORPUS = Asset(
    "curated_corpus",
    "Each record's language, quality signals and copies in other sources, and what the settings make of them.",
    "measuring",
    "numpy",
)
# Each signal's function in `data_pipeline.curation`, and its version. Only the workers import numba and fastText.
SIGNALS = {
    "language": ("language.languages", 1),
    "gopher_quality": ("quality.gopher_quality", 1),
    "gopher_repetition": ("quality.gopher_repetition", 1),
    "c4": ("quality.c4", 1),
    "signatures": ("minhash.signature_column", 1),
}


class TextSignal(ShardStep):
    """A function of the texts alone."""

    asset = CURATED_CORPUS

    def __init__(self, read: Read, name: str) -> None:
        super().__init__(read)
        self.name, (self._function, self.version) = name, SIGNALS[name]

    def measurer(self) -> Measure:
        return partial(_call, self._function)


def texts_of(shard: pa.Table) -> list[str]:
    return shard["text"].fill_null("").to_pylist()


def _call(function: str, shard: pa.Table, _: PlacedShard) -> pa.Table:
    module, _dot, name = function.partition(".")
    signal = getattr(import_module(f"data_pipeline.curation.{module}"), name)(texts_of(shard))
    return signal if isinstance(signal, pa.Table) else pa.table({"signature": signal})
