"""Embeds each chunk of each GPT sample, and stores the ids of its neighbours, a block at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from data_pipeline.config.execution import Execution
from data_pipeline.execution.model_pool import open_pool
from data_pipeline.progress import track
from data_pipeline.retro.chunks import MISSING, Reader
from data_pipeline.retro.index import Index, faiss_threads
from data_pipeline.retro.nearest import Barred, nearest
from data_pipeline.retro.published import ChunkIndex, Neighbors, Queried
from data_pipeline.retro.samples import open_samples
from data_pipeline.stages.context import Context
from data_pipeline.stages.retro.index import indexed_keys
from data_pipeline.stages.retro.names import RetroInputs
from data_pipeline.stages.retro.opening import open_embedder, open_stored_index
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_tables, write_tables
from data_pipeline.training import GPTDataset

if TYPE_CHECKING:
    from data_pipeline.retro.embedder import Embedder

BLOCK_CHUNKS = 16_384
IDS = pa.schema({"id": pa.int64()})
"""By item, then chunk, then nearness."""


@dataclass(frozen=True)
class _Worker:
    root: Place
    neighbors: Neighbors
    embedder: "Embedder"
    reader: Reader
    index: Index
    indexed_keys: np.ndarray
    keys: dict[str, np.ndarray]
    """The keys of each source's documents."""
    datasets: dict[str, GPTDataset]
    threads: int | None


def make_neighbors(context: Context, inputs: RetroInputs, index: ChunkIndex) -> Neighbors:
    root, retro, execution = inputs.root, inputs.retro, context.settings.execution
    per_item = retro.sequence_length // retro.chunk_length
    neighbors = Neighbors(
        fingerprint=inputs.neighbors,
        samples=inputs.samples,
        splits={split: Queried(data.identity, len(data)) for split, data in open_samples(root, inputs.samples).items()},
        index=index.fingerprint,
        shelves=index.shelves,
        chunk_length=retro.chunk_length,
        neighbors=retro.neighbors,
        block_items=max(1, BLOCK_CHUNKS // per_item),
        missing=0,
    )
    if left := neighbors.absent_blocks((root / neighbors.folder).names()):
        load = partial(_open_worker, inputs, execution, index, neighbors)
        total = per_item * sum(len(neighbors.items(*block)) for block in left)
        with (
            open_pool(load, context.workers(), device=execution.device) as pool,
            track("retro: finding neighbours", total, "chunks") as meter,
        ):
            for count in pool.map(_query_block, left):
                meter.advance(count)
    tables = read_tables(root / neighbors.folder / neighbors.file_name(*block) for block in neighbors.blocks())
    return replace(neighbors, missing=sum(int((table["id"].to_numpy() == MISSING).sum()) for table in tables))


@contextmanager
def _open_worker(inputs: RetroInputs, execution: Execution, index: ChunkIndex, stored: Neighbors) -> Iterator[_Worker]:
    root, chunks = inputs.root, inputs.chunks
    with open_embedder(inputs.embedding, execution) as embedder:
        yield _Worker(
            root,
            stored,
            embedder,
            Reader(root / chunks[index.shelves[0].source].tokenizer),
            open_stored_index(root, index.path, index.file, index.nprobe),
            indexed_keys(inputs, index.shelves),
            {source: read_arrays(embedded.catalogue(inputs.work), "key")[0] for source, embedded in chunks.items()},
            open_samples(root, inputs.samples),
            execution.workers,
        )


def _query_block(worker: _Worker, block: tuple[str, int]) -> int:
    stored, dataset = worker.neighbors, worker.datasets[block[0]]
    windows = dataset.windows(stored.items(*block))
    chunks = windows.tokens[:, : stored.samples.sequence_length].reshape(-1, stored.chunk_length)
    queries = worker.embedder.embed([worker.reader.text(chunk) for chunk in chunks])

    items = np.arange(len(windows.tokens))
    owners, touched = np.repeat(items, np.diff(windows.offsets)), np.empty(len(windows.sequences), np.uint64)
    for member in np.unique(windows.members):
        of_member = windows.members[owners] == member
        touched[of_member] = worker.keys[dataset.members[member].part.name][windows.sequences[of_member]]
    barred = Barred(np.repeat(items, len(chunks) // len(items)), owners, touched)
    with faiss_threads(worker.threads):
        ids = nearest(worker.index, worker.indexed_keys, queries, stored.neighbors, barred)
    place = worker.root / stored.folder / stored.file_name(*block)
    write_tables(place, IDS, [pa.table([ids.ravel()], schema=IDS)], durable=True)
    return len(chunks)
