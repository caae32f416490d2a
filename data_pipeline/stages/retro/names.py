"""The fingerprints of Retro's results, and the summary of a source's chunks. Imports neither torch nor FAISS."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from data_pipeline.config.retro import Retro
from data_pipeline.formats.published import Blend
from data_pipeline.retro.pooling import POOLING_FILE
from data_pipeline.retro.published import RETRO, Samples
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, Pretrained, resolve

# Raise one when the same inputs would give another result.
VERSIONS = {"chunks": 1, "index": 1, "neighbors": 1}
TARGET_RECALL = 0.95


class Chunks(Struct, frozen=True):
    fingerprint: str
    embedding: str
    """The folder of the vectors."""
    tokenizer: str
    documents: int
    chunks: int
    width: int
    blocks: list[str]
    """None are made for a source that is held out of training."""

    def catalogue(self, work: Place) -> Place:
        """For each document of the dataset: its `key`, and the `block` and `row` of its vectors."""
        return work / "results" / f"{self.fingerprint}.parquet"

    def block(self, work: Place, number: int) -> Place:
        return work / "vectors" / self.embedding / self.blocks[number]


@dataclass(frozen=True)
class Embedding:
    """How chunks become vectors."""

    retro: Retro
    model: Pretrained
    name: str

    @classmethod
    def of(cls, retro: Retro, output: Place) -> "Embedding":
        model = resolve(output, retro.model, retro.revision, MODEL_FILES, "retro.model")
        # A local model's identity leaves out its subfolders.
        file = Path(model.name, POOLING_FILE)
        stated = file.read_bytes() if os.path.isabs(model.name) and file.is_file() else None
        settings = retro.model_dump(include={"chunk_length", "pooling", "precision"})
        return cls(retro, model, fingerprint(VERSIONS["chunks"], model.identity, stated, settings))

    def folder_name(self, tokenizer: str) -> str:
        """The tokenizer is part of the name, since the same ids are another text under another tokenizer."""
        return fingerprint(self.name, tokenizer)


@dataclass(frozen=True)
class RetroInputs:
    """What the index and the neighbours are made from, and their names. Weights and seed do not change the index."""

    embedding: Embedding
    blend: Blend
    chunks: dict[str, Chunks]
    """By source."""
    root: Place
    work: Place

    @property
    def retro(self) -> Retro:
        return self.embedding.retro

    @property
    def folder(self) -> str:
        """The folder of the index, which does not depend on how it is searched."""
        sources = [(source.prefix, source.split) for source in self.blend.sources]
        name = fingerprint(VERSIONS["index"], self.embedding.name, sources, self.retro.split, self.retro.index)
        return f"{RETRO}/indexes/{name}"

    @property
    def target(self) -> float:
        """The recall to tune for. It leaves room above `min_recall`, since other queries measure the result."""
        return max(TARGET_RECALL, round((1 + self.retro.min_recall) / 2, 6))

    @property
    def index(self) -> str:
        return fingerprint(self.folder, self.retro.nprobe or self.target)

    @property
    def samples(self) -> Samples:
        retro = self.retro
        counts = retro.train_samples, retro.valid_samples, retro.test_samples
        return Samples(self.blend.fingerprint, retro.sequence_length, retro.split, retro.seed, counts)

    @property
    def neighbors(self) -> str:
        return fingerprint(VERSIONS["neighbors"], self.index, self.samples, self.retro.neighbors)
