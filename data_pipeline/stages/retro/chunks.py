"""`retro_chunks`: the vectors of each published document that has none yet, and a catalogue of where they all are.

Vectors are found by the hash of a document's tokens, so they outlast the reshuffle that every new drop brings. The
documents of every split are embedded, since the splits move too.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.config.execution import Execution
from data_pipeline.execution.held import holding
from data_pipeline.formats.megatron import Index, open_index, read_sequences
from data_pipeline.formats.published import Dataset
from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.retro.chunks import Reader, chunk_counts, cut
from data_pipeline.stages.build import Build
from data_pipeline.stages.repair import stage
from data_pipeline.stages.retro.names import Chunks, Embedding, chunks_folder, vectors_folder
from data_pipeline.stages.retro.opening import open_embedder, require_faiss
from data_pipeline.stages.retro.status import current_chunks
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_tables, write_table
from data_pipeline.training.indexed import IndexedDataset

if TYPE_CHECKING:
    from data_pipeline.retro.embedder import Embedder

log = logging.getLogger(__name__)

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


@stage
def embed_chunks(build: Build) -> Chunks | None:
    """None while the source's dataset is not up to date."""
    assert build.settings.retro
    if why_stale(build) or not (dataset := build.published()):
        return None
    if chunks := current_chunks(build):
        return chunks
    require_faiss()  # Now, and not after hours of embedding.
    embedding, split = Embedding.of(build.settings.retro, build.root), build.source.use_for
    folder = vectors_folder(build.root, build.name) / embedding.folder_name(dataset.tokenizer)
    index = open_index(build.root / dataset.prefix)
    hashes, counts = _hashes(build, dataset, index), chunk_counts(index.lengths, embedding.retro.chunk_length)
    columns, blocks, width = {"key": Ragged.from_arrow(hashes, np.uint64).values[::2].copy()}, [], 0
    if split == "train":
        missing = np.flatnonzero(_find(folder, hashes)[1]["block"].is_null())
        if len(missing):
            _embed(build, embedding, dataset, _tasks(missing, hashes, counts, folder))
        names, found = _find(folder, hashes)
        used = found["block"].combine_chunks().dictionary_encode()
        columns |= {"block": used.indices, "row": found["row"]}
        blocks, width = [names[number] for number in used.dictionary.to_pylist()], found["width"][0].as_py()
    name = embedding.chunks_name(dataset.prefix, split)
    chunks = Chunks(name, build.name, folder.name, dataset.tokenizer, dataset.kept, int(counts.sum()), width, blocks)
    write_table(chunks.catalogue(build.root), pa.table(columns))
    return save_manifest(chunks_folder(build.root, build.name) / f"{name}.json", chunks)


def _hashes(build: Build, dataset: Dataset, index: Index) -> pa.Array:
    digests = bytearray()
    with (build.root / dataset.prefix).with_suffix(".bin").open() as stream:
        for run in read_sequences(stream, index):
            digests += b"".join([xxhash.xxh3_128_digest(run[row].data) for row in range(len(run))])
    return pa.Array.from_buffers(HASH, dataset.kept, [None, pa.py_buffer(digests)])


def _find(folder: Place, hashes: pa.Array) -> tuple[list[str], pa.Table]:
    """The stored blocks, and where among them each document's vectors are; null if nowhere."""
    names = [name for name in folder.names() if name.endswith(".parquet")]
    schema = pa.schema({"hash": HASH, "width": pa.int32(), "block": pa.int32(), "row": pa.int32()})
    tables = [schema.empty_table()]
    for number, table in enumerate(read_tables((folder / name for name in names), ["hash", "width"])):
        tables.append(pa.table([*table.columns, np.full(len(table), number), np.arange(len(table))], schema=schema))
    stored = pa.concat_tables(tables)
    return names, stored.drop_columns("hash").take(pc.index_in(hashes, value_set=stored["hash"].combine_chunks()))


def _tasks(missing: np.ndarray, hashes: pa.Array, counts: np.ndarray, folder: Place) -> list[_Task]:
    """Greedy runs of distinct documents, so that a resumed run forms the same ones from the rest."""
    own = hashes.take(missing)
    distinct, tasks = missing[pc.index_in(own, value_set=own).to_numpy() == np.arange(len(missing))], []
    for run in greedy_runs(offsets_of(counts[distinct]), BLOCK_CHUNKS):
        positions, own = distinct[run], hashes.take(distinct[run])
        block = folder / f"{fingerprint(own.to_pylist())}.parquet"
        tasks.append(_Task(positions, own, int(counts[positions].sum()), block))
    return tasks


def _embed(build: Build, embedding: Embedding, dataset: Dataset, tasks: list[_Task]) -> None:
    execution = build.settings.execution
    load = partial(_open_worker, embedding, execution, build.root, dataset)
    with (
        holding(load, build.workers, device=execution.device) as held,
        build.track("embedding", sum(task.chunks for task in tasks), "chunks") as meter,
    ):
        for count in held.map(_embed_block, tasks):
            meter.advance(count)


@contextmanager
def _open_worker(embedding: Embedding, execution: Execution, root: Place, dataset: Dataset) -> Iterator[_Worker]:
    with open_embedder(embedding, execution) as embedder:
        log.info(
            "%s: embedding with %s on %s in %s",
            dataset.source,
            embedding.model.name,
            embedder.device,
            embedder.precision,
        )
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
