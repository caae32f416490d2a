"""The two stages that serve all sources, as plain functions of the settings. Each returns a stored result if it can."""

from collections.abc import Callable
from typing import TypeVar

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.retro.published import RETRO, ChunkIndex, Neighbors
from data_pipeline.stages.blend import Waiting
from data_pipeline.stages.retro.names import Chunks, Wanted
from data_pipeline.stages.retro.opening import require_faiss
from data_pipeline.stages.retro.status import (
    chunks_by_source,
    current_index,
    current_neighbors,
    low_recall,
    wanted_retro,
)
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.output import claim
from data_pipeline.store.place import Place
from data_pipeline.store.tables import is_intact

Result = TypeVar("Result")


def build_index(settings: Pipeline) -> ChunkIndex | Waiting:
    return _run(settings, _index)


def find_neighbors(settings: Pipeline) -> Neighbors | Waiting:
    return _run(settings, _neighbors)


def _index(settings: Pipeline, root: Place, wanted: Wanted, chunks: dict[str, Chunks]) -> ChunkIndex:
    if index := current_index(root, wanted):
        return index
    require_faiss()
    from data_pipeline.stages.retro.index import make_index

    return make_index(settings, root, wanted, chunks)


def _neighbors(settings: Pipeline, root: Place, wanted: Wanted, chunks: dict[str, Chunks]) -> Neighbors:
    index = _index(settings, root, wanted, chunks)
    if low := low_recall(index, wanted.retro.min_recall):
        raise UserError(
            f"No neighbours are sought, since {low}. Raise retro.nprobe, choose a finer retro.index, or lower "
            "retro.min_recall."
        )
    if neighbors := current_neighbors(root, wanted):
        return neighbors
    require_faiss()
    from data_pipeline.stages.retro.index import make_index
    from data_pipeline.stages.retro.neighbors import make_neighbors

    if stored_file(root / index.path) != index.file:  # FAISS's files have no checksum of their own.
        index = make_index(settings, root, wanted, chunks)
    return make_neighbors(settings, root, wanted, chunks, index)


def _run(settings: Pipeline, stage: Callable[[Pipeline, Place, Wanted, dict[str, Chunks]], Result]) -> Result | Waiting:
    with claim(settings.output, RETRO, wait=True) as root:
        if isinstance(wanted := wanted_retro(settings, root), Waiting):
            return wanted
        chunks = {source: own for source, own in chunks_by_source(root, wanted).items() if own}
        try:
            return stage(settings, root, wanted, chunks)
        except DamagedFile as error:
            if not _discard_damaged(root, wanted, chunks):
                raise
            raise UserError(f"{error}. It was discarded: run again, which makes only what is missing.") from error
        except OSError as error:
            raise UserError(f"{error.filename or root.staging}: {error.strerror or error}") from error


def _discard_damaged(root: Place, wanted: Wanted, chunks: dict[str, Chunks]) -> bool:
    """Checks every table that the stages read, because damage seldom comes alone."""
    tables = [*(root / wanted.folder).files(), *(root / RETRO / "neighbors" / wanted.neighbors).files()]
    for own in chunks.values():
        tables += [own.catalogue(root), *(own.block(root, number) for number in range(len(own.blocks)))]
    damaged = [table for table in tables if table.name.endswith(".parquet") and not is_intact(table)]
    for table in damaged:
        table.remove()
    return bool(damaged)
