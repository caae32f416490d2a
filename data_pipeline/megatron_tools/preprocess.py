"""`preprocess` and `preprocess-nmt`: workers store chunks, and this process joins them in order as they come.

Chunks are named by the recipe and by their file's identity, so a later run reuses exactly those that still hold.
"""

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import cast

import msgspec
import numpy as np

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.execution.shards import Workers, map_shards
from data_pipeline.megatron_tools.chunks import load_chunk
from data_pipeline.megatron_tools.encoding import RECIPE, Recipe, Task, encode_part, hand_of
from data_pipeline.megatron_tools.output import KEPT, NewDataset, WrittenDataset, check_outputs, new_dataset, workspace
from data_pipeline.progress import counted, track
from data_pipeline.readers.pieces import count_lines
from data_pipeline.readers.reader import FilePart
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import save_manifest
from data_pipeline.store.output import witness
from data_pipeline.store.place import Place
from data_pipeline.tokenization.fast import Disagreement

log = logging.getLogger(__name__)

# Raise it when the same recipe and input give other chunks.
VERSION = 1
# Against the pipeline's steps, byte for byte: a slow tokenizer or Punkt is worth a pool much sooner.
COST_OF_A_BYTE = 50


@dataclass(frozen=True)
class Job:
    """One dataset to write."""

    prefix: str
    source: Reading
    parts: list[FilePart]


def preprocess(jobs: Sequence[Job], recipe: Recipe, workers: Workers) -> list[WrittenDataset]:
    """No dataset appears until all are complete."""
    inputs = {part.file.location for job in jobs for part in job.parts}
    check_outputs([job.prefix for job in jobs], inputs, "Choose another --output-prefix.")
    with ExitStack() as stack:
        works = {stack.enter_context(workspace(job.prefix)): job for job in jobs}
        careful = msgspec.structs.replace(recipe, allow_fast=False)
        # An earlier run may have met the disagreement already, and this one need not meet it again.
        if not any(_folder(work, job, careful).names() for work, job in works.items()):
            try:
                return _write_all(works, recipe, workers)
            except Disagreement as error:
                log.warning("%s; starting again without gigatoken", error)
        return _write_all(works, careful, workers)


def check_aligned(jobs: Sequence[Job]) -> None:
    counts = [sum(count_lines(job.source, part) for part in job.parts) for job in jobs] if len(jobs) > 1 else []
    if len(set(counts)) > 1:
        described = ", ".join(
            f"{job.source.path} has {counted(n, 'line')}" for job, n in zip(jobs, counts, strict=True)
        )
        raise UserError(f"The files are not aligned: {described}.")


def _write_all(works: dict[Place, Job], recipe: Recipe, workers: Workers) -> list[WrittenDataset]:
    with ExitStack() as stack:
        written = []
        for work, job in works.items():
            folder = _prepare(work, job, recipe)
            stack.callback(_forget_if_unused, folder)
            dataset = stack.enter_context(new_dataset(work, job.prefix, recipe.tokenizer.spec.dtype))
            tasks = [Task(job.source, part, folder) for part in job.parts]
            with closing(_chunks(tasks, _sharing(workers, work, job), job.prefix)) as places:
                _join(dataset, places, recipe)
            if not dataset.index.tokens:
                raise UserError(f"{job.source.path} gives no tokens, and Megatron cannot open an empty dataset.")
            written.append(WrittenDataset.of(job.prefix, dataset.index))
        return written


def _sharing(workers: Workers, work: Place, job: Job) -> Workers:
    if not workers.cluster:
        return workers
    return replace(workers, cluster=replace(workers.cluster, shared=(witness(work), job.source.path or "")))


def _folder(work: Place, job: Job, recipe: Recipe) -> Place:
    return work / KEPT / fingerprint(VERSION, recipe, job.source.model_dump())


def _prepare(work: Place, job: Job, recipe: Recipe) -> Place:
    """The folder for the chunks. Those of any other recipe are removed."""
    kept, folder = work / KEPT, _folder(work, job, recipe)
    for name in kept.names():
        if name == folder.name:
            log.info("Resuming from the work in %s", kept)
        else:
            (kept / name).remove()
    save_manifest(folder / RECIPE, recipe)
    return folder


def _forget_if_unused(folder: Place) -> None:
    if folder.names() == [RECIPE]:
        folder.remove()


def _chunks(tasks: list[Task], workers: Workers, label: str) -> Generator[Place, None, None]:
    shares = Counter(task.part.file.name for task in tasks)
    sizes = [task.part.file.size // shares[task.part.file.name] for task in tasks]
    rows = lines = 0
    results = map_shards(encode_part, tasks, [size * COST_OF_A_BYTE for size in sizes], workers)
    # Closing it stops the workers, which must happen before their folder is given up.
    with track(label, sum(sizes), "bytes") as meter, closing(cast(Generator, results)):
        for task, size, done in zip(tasks, sizes, results, strict=True):
            if not task.part.start:
                rows = lines = 0
            if done.fault:
                row, line, cause = done.fault
                place = f"record {rows + row + 1}" if line is None else f"line {lines + line}"
                raise UserError(f"{task.part.file.name}, {place}: {cause}")
            rows, lines = rows + done.documents, lines + done.lines
            yield from map(task.chunk, range(done.chunks))
            meter.advance(size)


def _join(dataset: NewDataset, places: Iterable[Place], recipe: Recipe) -> None:
    """The first hand is written as the chunks come, and the others afterwards."""
    dealt, documents = [], 0
    for place in places:
        dealt.append((place, documents))
        documents += _append(dataset, place, recipe, -documents)
    for hand in range(1, min(recipe.hands, documents)):
        for place, before in dealt:
            _append(dataset, place, recipe, hand - before)


def _append(dataset: NewDataset, place: Place, recipe: Recipe, hand: int) -> int:
    """Appends one hand of a chunk, and returns the number of documents in all of its hands."""
    chunk = load_chunk(place, recipe.tokenizer.spec.dtype)
    share = hand_of(chunk, hand % recipe.hands, recipe.hands)
    dataset.tokens.write(share.sequences.values.data)
    dataset.index.add(share.sequences.lengths, np.cumsum(share.counts))
    if recipe.hands == 1:  # A hand's share is too little to be worth a trip to the disk.
        dataset.write_behind()
    return len(chunk.counts)
