"""Opens what the stages work with, on whichever machine does the work: the encoder, FAISS and a stored index."""

import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

from data_pipeline.config.execution import Execution
from data_pipeline.errors import UserError, how_to_install
from data_pipeline.formats.published import StoredFile
from data_pipeline.retro.pooling import POOLING_FILE, has_pooling
from data_pipeline.stages.retro.names import Embedding
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES
from data_pipeline.training.cache import default_cache, locked

if TYPE_CHECKING:
    from data_pipeline.retro.embedder import Embedder
    from data_pipeline.retro.index import Index


def require_faiss() -> None:
    if not importlib.util.find_spec("faiss"):
        raise UserError(f"Retro needs FAISS: {how_to_install('retro')}")


def open_embedder(embedding: Embedding, execution: Execution) -> "Embedder":
    from data_pipeline.retro.embedder import Embedder

    model, retro = embedding.model, embedding.retro
    folder = model.fetch(MODEL_FILES)
    if retro.pooling == "auto" and has_pooling(folder) and not os.path.isabs(model.name):
        model.fetch([POOLING_FILE])
    return Embedder(
        folder, pooling=retro.pooling, device=execution.device, precision=retro.precision, workers=execution.workers
    )


def open_stored_index(root: Place, path: str, file: StoredFile, nprobe: int | None) -> "Index":
    """An index in object storage is opened through a local copy, which replaces that of the previous index."""
    from data_pipeline.retro.index import open_index

    if root.is_local:
        return open_index(Path(root.path, path), nprobe)
    with locked(default_cache(), f"retro-{fingerprint(str(root))}") as copies:
        if (copy := copies / file.xxh3_128).size() != file.size:
            copies.remove()
            with copy.writing(durable=True) as staged:
                root.fs.get_file((root / path).path, str(staged))
        return open_index(Path(copy.path), nprobe)
