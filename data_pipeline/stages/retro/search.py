"""The indexed chunks that are nearest to a text, with where they came from."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.retro.chunks import MISSING, Database, Reader
from data_pipeline.retro.published import INDEX_MANIFEST, ChunkIndex
from data_pipeline.stages.retro.names import Embedding
from data_pipeline.stages.retro.opening import open_embedder, open_stored_index, require_faiss
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups
from data_pipeline.training.output import dataset_at

log = logging.getLogger(__name__)

WIDER = 8
"""`nprobe` was chosen for whole chunks. A few words lie further from any list, and one query can afford more."""


@dataclass(frozen=True)
class Hit:
    cosine: float
    """The similarity as the index has it, which may be rounded."""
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
    datasets = [dataset_at(root, shelf.prefix) for shelf in index.shelves]
    for shelf in index.shelves:
        if (current := TextContext(settings, shelf.source, root).published()) and current.prefix != shelf.prefix:
            log.warning("%s: the index holds an older version of this source", shelf.source)

    with open_embedder(embedding, settings.execution) as embedder:
        query = embedder.embed([text.encode(errors="replace").decode()])
    if not query.any():
        raise UserError("The encoder finds no token in this text. Give some words to search for.")
    searched = open_stored_index(root, index.path, index.file, index.nprobe and index.nprobe * WIDER)
    (distances,), (ids,) = searched.search(query, min(count, index.chunks))
    database, reader, ids = Database(root, index.shelves), Reader(root / datasets[0].tokenizer), ids[ids != MISSING]
    tokens, real = database.tokens(ids, index.chunk_length, 0)
    shelves, documents, offsets = database.locate(ids)
    records = {at: _records(root / datasets[at].documents, documents[shelves == at]) for at in set(shelves.tolist())}
    hits = []
    for rank, (at, document) in enumerate(zip(shelves.tolist(), documents.tolist(), strict=True)):
        cosine, chunk = round(1 - float(distances[rank]) / 2, 4), reader.text(tokens[rank, real[rank]])
        place: dict[str, Any] = records[at][document] | {"source": index.shelves[at].source, "document": document}
        hits.append(Hit(cosine=cosine, offset=int(offsets[rank]), text=chunk, **place))
    return hits


def _records(table: Place, positions: np.ndarray) -> dict[int, dict[str, Any]]:
    """The file, row and line of these documents, in one pass over the per-document table."""
    by_position = {}
    for group in read_groups(table, ["position", "file", "row", "line"]):
        for record in group.filter(pc.is_in(group["position"], pa.array(positions))).to_pylist():
            by_position[record.pop("position")] = record
    return by_position
