"""Trains an index on a random sample, fills it part by part, and measures it against exact search."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from data_pipeline.errors import UserError
from data_pipeline.execution.shards import Workers, map_shards
from data_pipeline.formats.published import StoredFile
from data_pipeline.progress import track
from data_pipeline.retro import blocks
from data_pipeline.retro import index as faiss_index
from data_pipeline.retro.blocks import IndexPart, VectorBlock
from data_pipeline.retro.chunks import chunk_counts, first_documents
from data_pipeline.retro.published import ChunkIndex, Shelf
from data_pipeline.retro.recall import choose_nprobe, measure
from data_pipeline.retro.samples import open_samples
from data_pipeline.stages.context import Context
from data_pipeline.stages.retro.names import RetroInputs
from data_pipeline.stages.retro.opening import open_stored_index
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays

log = logging.getLogger(__name__)

QUERIES = 2_000
"""Half of them choose `nprobe`, and the other half measure the recall."""
BLOCKS_PER_PART = 32
MOST_PARTS = 256
"""All are open while they are merged."""
INDEX_FILE = "index.faiss"


class _Filled(Struct, frozen=True):
    factory: str
    shelves: list[Shelf]
    file: StoredFile


def make_index(context: Context, inputs: RetroInputs) -> ChunkIndex:
    folder = inputs.root / inputs.folder
    with faiss_index.faiss_threads(context.settings.execution.workers):
        filled = load_manifest(folder / "filled.json", _Filled)
        measurable = (folder / "queries.parquet").size() and (folder / "exact.parquet").size()
        if not (filled and measurable and stored_file(folder / INDEX_FILE) == filled.file):
            filled = _fill(inputs, context.workers())
            save_manifest(folder / "filled.json", filled, durable=True)
        (folder / "parts").remove()
        return _measure(inputs, filled)


def indexed_keys(inputs: RetroInputs, shelves: list[Shelf]) -> np.ndarray:
    keys = [
        read_arrays(inputs.chunks[shelf.source].catalogue(inputs.work), "key")[0][: shelf.documents]
        for shelf in shelves
    ]
    return np.concatenate(keys)


def _fill(inputs: RetroInputs, workers: Workers) -> _Filled:
    folder = inputs.root / inputs.folder
    shelves, stored = _training_split(inputs)
    total = sum(block.chunks for block in stored)
    if not total:
        raise UserError("retro.split leaves no document for training, and so nothing to index.")
    factory = inputs.retro.index or faiss_index.default_factory(total)
    empty = faiss_index.new_index(factory, stored[0].width)
    trained, queries = folder / "parts" / "trained.faiss", folder / "queries.parquet"
    if not (trained.size() and queries.size()):
        (folder / "parts").remove()  # Those of another training would not fit.
        log.info("retro: building the index %s of %s chunks", factory, f"{total:,}")
        points = faiss_index.training_points(empty)
        keys, sample = _sample(stored, (points + QUERIES) / total, workers)
        blocks.save_queries(queries, keys[:QUERIES], sample[:QUERIES])
        with trained.writing(durable=True) as staged:
            faiss_index.train(empty, factory, sample[-points:], staged)
        del sample

    step = max(BLOCKS_PER_PART, -(-len(stored) // MOST_PARTS)) if faiss_index.is_mergeable(empty) else len(stored)
    parts = []
    for group in (stored[at : at + step] for at in range(0, len(stored), step)):
        name = fingerprint([(block.place.name, block.documents.tobytes()) for block in group])
        parts.append(IndexPart(group, trained, queries, folder / "parts" / f"{name}.faiss"))
    left = [part for part in parts if not (part.exact.size() and part.place.size())]
    counts = [sum(block.chunks for block in part.blocks) for part in left]
    sizes = [sum(block.size for block in part.blocks) for part in left]
    with track("retro: indexing", sum(counts), "chunks") as meter:
        for count, _ in zip(counts, map_shards(blocks.fill_part, left, sizes, workers), strict=True):
            meter.advance(count)
    blocks.save_exact(folder / "exact.parquet", blocks.joined_exact(queries, [part.exact for part in parts]))
    return _Filled(factory, shelves, _merge(folder / INDEX_FILE, trained, parts))


def _training_split(inputs: RetroInputs) -> tuple[list[Shelf], list[VectorBlock]]:
    train = open_samples(inputs.root, replace(inputs.samples, counts=(0, 0, 0)))["train"]
    parts = [member.part for member in train.members]
    prefixes, size = {part.source: part.prefix for part in inputs.blend.sources}, inputs.retro.chunk_length
    shelves = [Shelf(part.name, prefixes[part.name], len(part.sequences)) for part in parts]
    vector_blocks = []
    for shelf, part, first in zip(shelves, parts, first_documents(shelves), strict=False):
        chunks = inputs.chunks[shelf.source]
        keys, numbers, rows = read_arrays(chunks.catalogue(inputs.work), "key", "block", "row")
        order = np.argsort(numbers[: shelf.documents], kind="stable")
        for at in filter(len, np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)):
            count = int(chunk_counts(part.data.index.lengths[at], size).sum())
            block = chunks.block(inputs.work, numbers[at[0]])
            vector_blocks.append(VectorBlock(block, rows[at], first + at, keys[at], count, chunks.width, size))
    return shelves, vector_blocks


def _sample(stored: list[VectorBlock], share: float, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Keys and vectors, in random order."""
    pieces = map_shards(partial(blocks.sample_block, share), stored, [block.size for block in stored], workers)
    drawn, keys, vectors = map(np.concatenate, zip(*pieces, strict=True))
    if not len(drawn):
        raise UserError("retro.model: its tokenizer finds no token in the training split, so nothing can be indexed.")
    order = np.argsort(drawn, kind="stable")
    return keys[order], blocks.widened(vectors[order])


def _merge(place: Place, trained: Place, parts: list[IndexPart]) -> StoredFile:
    with place.writing(durable=True) as staged, tempfile.TemporaryDirectory(dir=staged.parent) as scratch:
        stored = [trained, *(part.place for part in parts)]
        first, *files = (blocks.local_file(chunks, Path(scratch)) for chunks in stored)
        with staged.open("wb") as stream:
            faiss_index.merge(first, files, stream)
    file = stored_file(place)
    assert file
    return file


def _measure(inputs: RetroInputs, filled: _Filled) -> ChunkIndex:
    folder, path = inputs.root / inputs.folder, f"{inputs.folder}/{INDEX_FILE}"
    index, keys = open_stored_index(inputs.root, path, filled.file, None), indexed_keys(inputs, filled.shelves)
    truth, nprobe = blocks.joined_exact(folder / "queries.parquet", [folder / "exact.parquet"]), None
    if lists := faiss_index.list_count(index):
        nprobe = min(lists, inputs.retro.nprobe or choose_nprobe(index, keys, truth[1::2], inputs.target))
        faiss_index.set_nprobe(index, nprobe)
    recall, queries = measure(index, keys, truth[::2])
    log.info("retro: recall at 10 is %.3f%s", recall, f", reading {nprobe} of {lists} lists" if lists else "")
    return ChunkIndex(
        fingerprint=inputs.index,
        path=path,
        file=filled.file,
        embedding=inputs.embedding.name,
        shelves=filled.shelves,
        chunk_length=inputs.retro.chunk_length,
        chunks=index.ntotal,
        factory=filled.factory,
        nprobe=nprobe,
        recall=recall,
        queries=queries,
    )
