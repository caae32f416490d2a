"""The indexed chunks that are nearest to a text, with where they came from."""

import logging
from dataclasses import dataclass

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.published import Dataset
from data_pipeline.retro.chunks import MISSING, Database, Reader
from data_pipeline.retro.published import INDEX_MANIFEST, ChunkIndex
from data_pipeline.stages.build import look_at
from data_pipeline.stages.retro.names import Embedding
from data_pipeline.stages.retro.opening import open_embedder, open_stored_index, require_faiss
from data_pipeline.stages.trace import trace_document
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output

log = logging.getLogger(__name__)

WIDER = 8
"""`nprobe` was chosen for whole chunks. A few words lie further from any list, and one query can afford more."""


@dataclass(frozen=True)
class Hit:
    cosine: float
    """As the index has it, which may round."""
    source: str
    file: str
    row: int
    line: int | None
    document: int
    offset: int
    """The chunk's first token, within its document."""
    text: str


def search(settings: Pipeline, text: str, count: int) -> list[Hit]:
    if not settings.retro:
        raise UserError("Searching needs Retro's index. Add a `retro` section to the settings, and run the pipeline.")
    require_faiss()
    root = open_output(settings.output)
    index, embedding = load_manifest(root / INDEX_MANIFEST, ChunkIndex), Embedding.of(settings.retro, root)
    if not index or index.embedding != embedding.name:
        raise UserError(f"{root} has no index for these retro settings. `data-pipeline run` builds it.")
    builds = [look_at(settings, shelf.source) for shelf in index.shelves]
    datasets = []
    for build, shelf in zip(builds, index.shelves, strict=True):
        manifest = root / shelf.prefix.rpartition("/")[0] / "dataset.json"
        if not (dataset := load_manifest(manifest, Dataset)):
            raise DamagedFile(f"{manifest}, which the index was built on, is gone. `data-pipeline run` builds another.")
        if (current := build.published()) and current.prefix != shelf.prefix:
            log.warning("%s: the index holds an older version of this source", shelf.source)
        datasets.append(dataset)

    with open_embedder(embedding, settings.execution) as embedder:
        query = embedder.embed([text.encode(errors="replace").decode()])
    if not query.any():
        raise UserError("The encoder finds no token in this text. Give some words to search for.")
    searched = open_stored_index(root, index.path, index.file, index.nprobe and index.nprobe * WIDER)
    (distances,), (ids,) = searched.search(query, min(count, index.chunks))
    database, reader, hits = Database(root, index.shelves), Reader(root / datasets[0].tokenizer), []
    ids = ids[ids != MISSING]
    tokens, real = database.tokens(ids, index.chunk_length, 0)
    for rank, (at, document, offset) in enumerate(zip(*(part.tolist() for part in database.locate(ids)), strict=True)):
        record = trace_document(builds[at], datasets[at], document).record
        where = builds[at].name, record["file"], record["row"], record["line"], document, offset
        hits.append(Hit(round(1 - float(distances[rank]) / 2, 4), *where, reader.text(tokens[rank, real[rank]])))
    return hits
