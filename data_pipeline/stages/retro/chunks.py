"""The vectors of each published document that has none yet, and a catalogue of where they all are.

Vectors are found by the hash of a document's tokens, so they outlast the reshuffle that every new drop brings. The
documents of every split are embedded, since the splits move too.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.config.execution import Execution
from data_pipeline.execution.model_pool import open_pool
from data_pipeline.formats.megatron import Index, open_index, read_sequences
from data_pipeline.formats.published import Dataset
from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.retro.chunks import Reader, chunk_counts, cut
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.retro.names import Chunks, Embedding
from data_pipeline.stages.retro.opening import open_embedder, require_faiss
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.index import WriteDataset
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import check_weights
from data_pipeline.store.tables import in_groups, read_tables, write_table
from data_pipeline.training.indexed import IndexedDataset

if TYPE_CHECKING:
    from data_pipeline.retro.embedder import Embedder

log = logging.getLogger(__name__)

RETRO_CHUNKS = Asset(
    "retro_chunks",
    "The source's kept documents, cut into chunks of `retro.chunk_length` tokens, with an embedding of each.",
    "embedding",
)
STORED_AT_ONCE = 1 << 22
BLOCK_CHUNKS = 16_384
"""What a kill can lose: less than a minute on two cores. A longer document is a block by itself."""


@dataclass(frozen=True)
class _Worker:
    embedder: "Embedder"
    reader: Reader
    data: IndexedDataset
    chunk_length: int


@dataclass(frozen=True)
class _Task:
    positions: np.ndarray
    hashes: pa.Array
    chunks: int
    block: Place


class EmbedChunks(Publication[Chunks]):
    name, summary_type, asset, pointer_name = "chunks", Chunks, RETRO_CHUNKS, "chunks.json"
    absent = "its chunks are not embedded as the retro settings ask"
    context: TextContext

    def __init__(self, dataset: WriteDataset) -> None:
        super().__init__(dataset.context, dataset)
        self.dataset, self.is_on = dataset, bool(dataset.context.settings.retro)

    @cached_property
    def embedding(self) -> Embedding:
        assert self.context.settings.retro
        return Embedding.of(self.context.settings.retro, self.context.output)

    def key(self) -> dict[str, Any]:
        settings = self.embedding.retro.model_dump(include={"chunk_length", "pooling", "precision"})
        return {"retro": settings | {"model": self.embedding.model.identity}, "use_for": self.context.source.use_for}

    def inputs(self) -> str:
        return self.embedding.name

    def check(self) -> None:
        require_faiss()
        check_weights(self.embedding.model)

    def run(self, name: str) -> Chunks:
        context, embedding, dataset = self.context, self.embedding, self.dataset.ensure()
        folder = context.work / "vectors" / embedding.folder_name(dataset.tokenizer)
        index = open_index(context.root / dataset.prefix)
        hashes, counts = _hashes(context, dataset, index), chunk_counts(index.lengths, embedding.retro.chunk_length)
        columns, blocks, width = {"key": Ragged.from_arrow(hashes, np.uint64).values[::2].copy()}, [], 0
        if context.source.use_for == "train":
            with context.after_twins(dataset.corpus):
                if len(missing := np.flatnonzero(_find(folder, hashes)[1]["block"].is_null())):
                    _embed(context, embedding, dataset, _tasks(missing, hashes, counts, folder))
            names, locations = _find(folder, hashes)
            used = locations["block"].combine_chunks().dictionary_encode()
            columns |= {"block": used.indices, "row": locations["row"]}
            blocks, width = [names[number] for number in used.dictionary.to_pylist()], locations["width"][0].as_py()
        chunks = Chunks(name, folder.name, dataset.tokenizer, dataset.kept, int(counts.sum()), width, blocks)
        write_table(chunks.catalogue(context.work), pa.table(columns))
        return chunks

    def is_whole(self, chunks: Chunks) -> bool:
        stored = (self.context.work / "vectors" / chunks.embedding).names()
        return bool(chunks.catalogue(self.context.work).size()) and set(chunks.blocks) <= set(stored)

    def forecast(self) -> str:
        return "embed what is new"

    def facts(self, chunks: Chunks) -> dict[str, Any]:
        vectors = {"embedding dimensions": chunks.width} if chunks.blocks else {"embeddings": "none: it is held out"}
        return {"dagster/row_count": chunks.chunks, "documents": chunks.documents} | vectors


def _hashes(context: TextContext, dataset: Dataset, index: Index) -> pa.Array:
    digests = bytearray()
    with (context.root / dataset.prefix).with_suffix(".bin").open() as stream:
        for run in read_sequences(stream, index):
            digests += b"".join([xxhash.xxh3_128_digest(run[row].data) for row in range(len(run))])
    return pa.Array.from_buffers(HASH, dataset.kept, [None, pa.py_buffer(digests)])


def _find(folder: Place, hashes: pa.Array) -> tuple[list[str], pa.Table]:
    """The stored blocks, and where among them each document's vectors are; null if nowhere."""
    names = [name for name in folder.names() if name.endswith(".parquet")]
    schema = pa.schema({"hash": HASH, "width": pa.int32(), "block": pa.int32(), "row": pa.int32()})
    numbered = (
        pa.table([*table.columns, np.full(len(table), number), np.arange(len(table))], schema=schema)
        for number, table in enumerate(read_tables((folder / name for name in names), ["hash", "width"]))
    )
    # The folder holds every source's vectors, and only this one's places are kept in memory.
    groups = in_groups(schema, numbered, max(STORED_AT_ONCE, len(hashes)))
    stored = pa.concat_tables(group.filter(pc.is_in(group["hash"], hashes)) for group in groups)
    return names, stored.drop_columns("hash").take(pc.index_in(hashes, value_set=stored["hash"].combine_chunks()))


def _tasks(missing: np.ndarray, hashes: pa.Array, counts: np.ndarray, folder: Place) -> list[_Task]:
    """Greedy runs of distinct documents, so that a resumed run forms the same ones from the rest."""
    new_hashes = hashes.take(missing)
    distinct, tasks = missing[pc.index_in(new_hashes, value_set=new_hashes).to_numpy() == np.arange(len(missing))], []
    for run in greedy_runs(offsets_of(counts[distinct]), BLOCK_CHUNKS):
        positions, new_hashes = distinct[run], hashes.take(distinct[run])
        block = folder / f"{fingerprint(new_hashes.to_pylist())}.parquet"
        tasks.append(_Task(positions, new_hashes, int(counts[positions].sum()), block))
    return tasks


def _embed(context: TextContext, embedding: Embedding, dataset: Dataset, tasks: list[_Task]) -> None:
    execution = context.settings.execution
    load = partial(_open_worker, embedding, execution, context.root, dataset)
    with (
        open_pool(load, context.workers(), device=execution.device) as pool,
        context.track("embedding", sum(task.chunks for task in tasks), "chunks") as meter,
    ):
        for count in pool.map(_embed_block, tasks):
            meter.advance(count)


@contextmanager
def _open_worker(embedding: Embedding, execution: Execution, root: Place, dataset: Dataset) -> Iterator[_Worker]:
    with open_embedder(embedding, execution) as embedder:
        log.info("%s: embedding with %s %s", dataset.source, embedding.model.name, embedder.choice)
        data = IndexedDataset(str(root / dataset.prefix))
        yield _Worker(embedder, Reader(root / dataset.tokenizer), data, embedding.retro.chunk_length)


def _embed_block(worker: _Worker, task: _Task) -> int:
    index, width = worker.data.index, worker.embedder.width
    starts, lengths = index.starts[task.positions] // index.dtype.itemsize, index.lengths[task.positions]
    # Neighbouring documents are read as one, which spares object storage most of its requests.
    runs = np.split(np.arange(len(starts)), np.flatnonzero(np.diff(task.positions) > 1) + 1)
    spans = [(int(starts[run[0]]), int(starts[run[-1]] + lengths[run[-1]])) for run in runs]
    documents = Ragged(np.concatenate(worker.data.read(spans)), offsets_of(lengths))
    chunks = cut((documents[row] for row in range(len(documents))), worker.chunk_length)
    vectors = worker.embedder.embed([worker.reader.text(chunk) for chunk in chunks]).astype(np.float16)
    rows = Ragged(vectors.ravel(), offsets_of(chunk_counts(lengths, worker.chunk_length)) * width)
    table = pa.table({"hash": task.hashes, "width": np.full(len(rows), width, np.int32), "vectors": rows.to_arrow()})
    write_table(task.block, table, compression="none")
    return len(chunks)
