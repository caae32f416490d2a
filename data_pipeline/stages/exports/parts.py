"""A worker's share of an export: a few files, which are not written again if a run before this one finished them."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from data_pipeline.formats.published import StoredFile
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place


class WrittenPart(Struct, frozen=True):
    documents: int
    tokens: int
    files: dict[str, StoredFile]


@dataclass(frozen=True)
class ExportPart:
    names: tuple[str, ...]
    write: Callable[[list[Path]], tuple[int, int]]
    """Writes a local file for each name. Returns the documents and tokens in them."""
    cost: int


def store_part(folder: Place, receipts: Place, part: ExportPart) -> WrittenPart:
    place = receipts / f"{part.names[0]}.json"
    receipt = load_manifest(place, WrittenPart)
    if receipt and all(stored_file(folder / name) == file for name, file in receipt.files.items()):
        return receipt
    with ExitStack() as stack:
        counts = part.write([stack.enter_context((folder / name).writing(durable=True)) for name in part.names])
    files = {name: file for name in part.names if (file := stored_file(folder / name))}
    return save_manifest(place, WrittenPart(*counts, files))
