"""Whether Retro's results are up to date, and which are no longer needed. Reads only listings and manifests."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND_MANIFEST, Blend
from data_pipeline.retro.published import INDEX_MANIFEST, NEIGHBORS_MANIFEST, RETRO, ChunkIndex, Neighbors
from data_pipeline.stages.blend import Waiting, is_published, wanted_blend
from data_pipeline.stages.build import Build
from data_pipeline.stages.retro.names import Chunks, Embedding, Wanted, chunks_folder, vectors_folder
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import all_but, open_output
from data_pipeline.store.place import Place

NOT_EMBEDDED = "its chunks are not embedded as the retro settings ask"


def why_chunks_stale(build: Build) -> list[str]:
    """Given an up-to-date dataset."""
    return [NOT_EMBEDDED] if build.settings.retro and not current_chunks(build) else []


def why_retro_stale(settings: Pipeline) -> list[str]:
    """Given a published, up-to-date blend."""
    if not settings.retro:
        return []
    root = open_output(settings.output)
    if not (blend := load_manifest(root / BLEND_MANIFEST, Blend)):
        return ["there is no blend"]
    wanted = Wanted(Embedding.of(settings.retro, root), blend)
    if not (index := current_index(root, wanted)):
        return ["there is no index of these datasets with these settings"]
    if low := low_recall(index, settings.retro.min_recall):
        return [low]
    return [] if current_neighbors(root, wanted) else ["there are no neighbours for these samples"]


def unused_chunks(build: Build) -> list[Place]:
    """Nothing until the current ones are whole, since the rest may belong to a run that is yet to be resumed."""
    if not (chunks := current_chunks(build)):
        return []
    vectors = vectors_folder(build.root, build.name)
    return [
        *all_but(chunks_folder(build.root, build.name), {chunks.fingerprint}),
        *all_but(vectors, {chunks.embedding}),
        *all_but(vectors / chunks.embedding, {block.partition(".")[0] for block in chunks.blocks}),
    ]


def unused_retro(settings: Pipeline, root: Place) -> list[Place]:
    """Likewise. To remove them, claim `RETRO`."""
    wanted = wanted_retro(settings, root) if settings.retro else None
    if not (isinstance(wanted, Wanted) and current_index(root, wanted) and current_neighbors(root, wanted)):
        return []
    return [
        *all_but(root / RETRO / "indexes", {(root / wanted.folder).name}),
        *all_but(root / RETRO / "neighbors", {wanted.neighbors}),
    ]


def wanted_retro(settings: Pipeline, root: Place) -> Wanted | Waiting:
    assert settings.retro
    if isinstance(blend := wanted_blend(settings), Waiting):
        return blend
    if not is_published(settings, blend):
        return Waiting({"the blend": "it is not published"})
    wanted = Wanted(Embedding.of(settings.retro, root), blend)
    unready = [source for source, chunks in chunks_by_source(root, wanted).items() if not chunks]
    return Waiting(dict.fromkeys(unready, NOT_EMBEDDED)) if unready else wanted


def chunks_by_source(root: Place, wanted: Wanted) -> dict[str, Chunks | None]:
    stored = wanted.embedding.stored_chunks
    return {part.source: stored(root, part.source, part.prefix, part.split) for part in wanted.blend.sources}


def current_chunks(build: Build) -> Chunks | None:
    if not (build.settings.retro and (dataset := build.published())):
        return None
    embedding = Embedding.of(build.settings.retro, build.root)
    return embedding.stored_chunks(build.root, build.name, dataset.prefix, build.source.use_for)


def current_index(root: Place, wanted: Wanted) -> ChunkIndex | None:
    index = load_manifest(root / INDEX_MANIFEST, ChunkIndex)
    return (
        index if index and (index.fingerprint, index.file.size) == (wanted.index, (root / index.path).size()) else None
    )


def current_neighbors(root: Place, wanted: Wanted) -> Neighbors | None:
    stored = load_manifest(root / NEIGHBORS_MANIFEST, Neighbors)
    return stored if stored and stored.fingerprint == wanted.neighbors and not absent_blocks(root, stored) else None


def absent_blocks(root: Place, neighbors: Neighbors) -> list[tuple[str, int]]:
    names = set((root / neighbors.folder).names())
    return [block for block in neighbors.blocks() if neighbors.file_name(*block) not in names]


def low_recall(index: ChunkIndex, least: float) -> str | None:
    if index.recall >= least:
        return None
    searched = f" with nprobe {index.nprobe}" if index.nprobe else ""
    return f"the index '{index.factory}'{searched} has a recall at 10 of {index.recall:.3f}, below {least:g}"
