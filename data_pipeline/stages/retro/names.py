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
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, Pretrained, resolve

# Raise one when the same inputs would give another result.
VERSIONS = {"chunks": 1, "index": 1, "neighbors": 1}
TARGET_RECALL = 0.95


class Chunks(Struct, frozen=True):
    fingerprint: str
    source: str
    embedding: str
    tokenizer: str
    documents: int
    chunks: int
    width: int
    blocks: list[str]
    """None are made for a source that is held out of training."""

    def catalogue(self, root: Place) -> Place:
        """For each document of the dataset: its `key`, and the `block` and `row` of its vectors."""
        return chunks_folder(root, self.source) / f"{self.fingerprint}.parquet"

    def block(self, root: Place, number: int) -> Place:
        return vectors_folder(root, self.source) / self.embedding / self.blocks[number]


def chunks_folder(root: Place, source: str) -> Place:
    return root / source / "work" / "chunks"


def vectors_folder(root: Place, source: str) -> Place:
    return root / source / "work" / "vectors"


@dataclass(frozen=True)
class Embedding:
    """How chunks become vectors."""

    retro: Retro
    model: Pretrained
    name: str

    @classmethod
    def of(cls, retro: Retro, root: Place) -> "Embedding":
        model = resolve(root, retro.model, retro.revision, MODEL_FILES, "retro.model")
        # A local model's identity leaves out its subfolders.
        file = Path(model.name, POOLING_FILE)
        stated = file.read_bytes() if os.path.isabs(model.name) and file.is_file() else None
        settings = retro.model_dump(include={"chunk_length", "pooling", "precision"})
        return cls(retro, model, fingerprint(VERSIONS["chunks"], model.identity, stated, settings))

    def folder_name(self, tokenizer: str) -> str:
        """The same ids are another text under another tokenizer."""
        return fingerprint(self.name, tokenizer)

    def chunks_name(self, prefix: str, split: str) -> str:
        return fingerprint(self.name, prefix, split == "train")

    def stored_chunks(self, root: Place, source: str, prefix: str, split: str) -> Chunks | None:
        """None unless all their files are there."""
        chunks = load_manifest(chunks_folder(root, source) / f"{self.chunks_name(prefix, split)}.json", Chunks)
        if not (chunks and chunks.catalogue(root).size()):
            return None
        return chunks if set(chunks.blocks) <= set((vectors_folder(root, source) / chunks.embedding).names()) else None


@dataclass(frozen=True)
class Wanted:
    """The index and neighbours that a blend and the settings call for. Weights and seed do not change the index."""

    embedding: Embedding
    blend: Blend

    @property
    def retro(self) -> Retro:
        return self.embedding.retro

    @property
    def folder(self) -> str:
        """Of the index, however it is searched."""
        sources = [(source.prefix, source.split) for source in self.blend.sources]
        name = fingerprint(VERSIONS["index"], self.embedding.name, sources, self.retro.split, self.retro.index)
        return f"{RETRO}/indexes/{name}"

    @property
    def target(self) -> float:
        """With room above `min_recall`, since other queries measure the result."""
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
