"""Reads every byte of the published index and neighbours. Deleting the file that a fault names, and a run, mend it."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND_MANIFEST, Blend
from data_pipeline.retro.published import INDEX_MANIFEST, NEIGHBORS_MANIFEST, ChunkIndex, Neighbors
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.tables import is_intact


def check_retro(settings: Pipeline) -> list[str]:
    root, damaged, faults = open_output(settings.output), [], []
    if not (index := load_manifest(root / INDEX_MANIFEST, ChunkIndex)):
        damaged.append(root / INDEX_MANIFEST)
    elif stored_file(root / index.path) != index.file:
        damaged.append(root / index.path)
    if not (neighbors := load_manifest(root / NEIGHBORS_MANIFEST, Neighbors)):
        damaged.append(root / NEIGHBORS_MANIFEST)
    else:
        files = (root / neighbors.folder / neighbors.file_name(*block) for block in neighbors.blocks())
        damaged += [file for file in files if not is_intact(file)]
        if (blend := load_manifest(root / BLEND_MANIFEST, Blend)) and blend.fingerprint != neighbors.samples.blend:
            faults.append(f"{root / NEIGHBORS_MANIFEST} names the neighbours of an earlier blend")
    return faults + [f"{file} is missing or damaged" for file in damaged]
