"""Reads every byte of the published index and neighbours."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.retro.published import INDEX_MANIFEST, NEIGHBORS_MANIFEST, ChunkIndex, Neighbors
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.tables import is_intact


def check_retro(settings: Pipeline) -> list[str]:
    root, damaged = open_output(settings.output), []
    if (index := load_manifest(root / INDEX_MANIFEST, ChunkIndex)) and stored_file(root / index.path) != index.file:
        damaged.append(root / index.path)
    if neighbors := load_manifest(root / NEIGHBORS_MANIFEST, Neighbors):
        files = (root / neighbors.folder / neighbors.file_name(*block) for block in neighbors.blocks())
        damaged += [file for file in files if not is_intact(file)]
    return [f"{file} is missing or damaged" for file in damaged]
