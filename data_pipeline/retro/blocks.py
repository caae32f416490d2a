"""A worker's share of building the index: reading blocks of vectors, to sample them or to fill one part."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa

from data_pipeline.formats.ragged import Ragged
from data_pipeline.retro.chunks import OFFSET_BITS, chunk_ids
from data_pipeline.retro.index import fill
from data_pipeline.retro.recall import ExactSearch, Truth
from data_pipeline.selection.hashing import draw
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, write_table


@dataclass(frozen=True)
class VectorBlock:
    """The documents of the training split in one stored block."""

    place: Place
    rows: np.ndarray
    documents: np.ndarray
    """The documents' numbers in the index, ascending."""
    keys: np.ndarray
    chunks: int
    width: int
    chunk_length: int

    @property
    def size(self) -> int:
        return 2 * self.chunks * self.width

    def read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The id, document key and float16 vector of each chunk in which the encoder found a token."""
        stored = Ragged.from_arrow(read_table(self.place, ["vectors"])["vectors"].take(self.rows), np.float16)
        counts, vectors = stored.lengths // self.width, stored.values.reshape(-1, self.width)
        valid = vectors.view(np.uint16).any(axis=1)
        ids = chunk_ids(self.documents, counts, self.chunk_length)
        return ids[valid], np.repeat(self.keys, counts)[valid], vectors[valid]


@dataclass(frozen=True)
class IndexPart:
    blocks: list[VectorBlock]
    trained: Place
    queries: Place
    place: Place

    @property
    def exact(self) -> Place:
        """The exact results among this part's chunks. Written last."""
        return self.place.with_suffix(".parquet")


def widened(stored: np.ndarray) -> np.ndarray:
    """In float32, and of unit length again, without which L2 and the cosine would rank close chunks differently."""
    vectors = stored.astype(np.float32)
    faiss.normalize_L2(vectors)
    return vectors


def sample_block(share: float, block: VectorBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a random share of the chunks: the number drawn, by which they can be shuffled, the key and the vector."""
    ids, keys, vectors = block.read()
    drawn = draw(keys + (ids % (1 << OFFSET_BITS)).astype(np.uint64), 0, "retro")
    chosen = drawn < share
    return drawn[chosen], keys[chosen], vectors[chosen]


def fill_part(part: IndexPart) -> None:
    exact = exact_search(part.queries)

    def seen() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in part.blocks:
            ids, keys, stored = block.read()
            exact.add(ids, keys, vectors := widened(stored))
            yield ids, vectors

    with part.place.writing(durable=True) as staged, tempfile.TemporaryDirectory(dir=staged.parent) as scratch:
        fill(local_file(part.trained, Path(scratch)), seen(), staged)
    save_exact(part.exact, exact.result())


def save_queries(place: Place, keys: np.ndarray, vectors: np.ndarray) -> None:
    rows = Ragged(vectors.ravel(), np.arange(len(keys) + 1) * vectors.shape[1])
    write_table(place, pa.table({"key": keys, "vector": rows.to_arrow()}), durable=True)


def exact_search(queries: Place) -> ExactSearch:
    table = read_table(queries)
    vectors = Ragged.from_arrow(table["vector"], np.float32).values.reshape(len(table), -1)
    return ExactSearch(vectors, table["key"].to_numpy())


def save_exact(place: Place, truth: Truth) -> None:
    write_table(place, pa.table({"id": truth.ids.ravel(), "cosine": truth.cosines.ravel()}), durable=True)


def joined_exact(queries: Place, results: list[Place]) -> Truth:
    exact = exact_search(queries)
    for place in results:
        exact.join(*read_arrays(place, "id", "cosine"))
    return exact.result()


def local_file(place: Place, scratch: Path) -> Path:
    """The file itself, or from object storage a copy in `scratch`."""
    if place.is_local:
        return Path(place.path)
    place.fs.get_file(place.path, str(scratch / place.name))
    return scratch / place.name
