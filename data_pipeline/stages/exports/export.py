"""A copy of a source's dataset in another format. It writes what is missing, checks the counts, and then publishes.

<source>/exports/<kind>.json              points to the published export
<source>/exports/<kind>/<fingerprint>/    each published version
"""

from functools import partial
from typing import Any

from msgspec import Struct

from data_pipeline.config.exports import NpyExport
from data_pipeline.errors import UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats.published import Dataset, StoredFile
from data_pipeline.stages.exports.documents import document_parts
from data_pipeline.stages.exports.npy import npy_parts
from data_pipeline.stages.exports.parts import store_part
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.index import WriteDataset
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.verify import check_bytes, stored_file
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place

DESCRIPTIONS = {
    "npy": "The dataset's tokens as .npy shards with an index.json, which Optimus-DL reads.",
    "documents": "The kept documents' text and metadata, as JSON Lines or Parquet.",
}


class Export(Struct, frozen=True):
    source: str
    fingerprint: str
    dataset: str
    """The fingerprint of the dataset that it is a copy of."""
    folder: str
    """Relative to the output folder."""
    documents: int
    tokens: int
    files: dict[str, StoredFile]


class WriteExport(Publication[Export]):
    summary_type = Export
    context: TextContext

    def __init__(self, dataset: WriteDataset, kind: str) -> None:
        super().__init__(context := dataset.context, dataset)
        self._dataset, self._kind, self._options = (
            dataset,
            kind,
            getattr(context.settings.exports_for(context.name), kind),
        )
        self.name, self.pointer_name, self.is_on = f"{kind} export", f"exports/{kind}.json", bool(self._options)
        self.asset = Asset(f"{kind}_export", DESCRIPTIONS[kind], "exporting")
        self.absent = f"its {kind} export is not up to date"

    def key(self) -> dict[str, Any]:
        return {"exports": {self._kind: self._options}}

    def run(self, name: str) -> Export:
        dataset = self._dataset.ensure()
        return self.current_if_named(self._version_of(dataset)) or self._write(dataset)

    def files(self, export: Export) -> dict[str, StoredFile]:
        return export.files

    def remedy(self, export: Export) -> str:
        return f"Delete {self.context.root / export.folder} and run again to rebuild it."

    def old_versions(self) -> dict[str, list[Place]]:
        """All but the copy of the published dataset, and one that is yet to be finished."""
        export, dataset, used = self.published(), self._dataset.published(), set()
        if not dataset:
            return {}
        if self.is_on:
            used = {self._version_of(dataset)}
        elif export and export.dataset == dataset.fingerprint:  # A run with overrides made it.
            used = {export.fingerprint}
        stale = [self.pointer] if export and export.fingerprint not in used else []
        return {"old exports": stale + all_but(self.context.home / "exports" / self._kind, used)}

    def forecast(self) -> str:
        return "write and publish"

    def shown(self, export: Export) -> tuple[str, Place]:
        return "Export", self.context.root / export.folder

    def facts(self, export: Export) -> dict[str, Any]:
        facts = {"dagster/row_count": export.documents, "tokens": export.tokens, "files": len(export.files)}
        return facts | {"folder": self.context.root / export.folder}

    def _version_of(self, dataset: Dataset) -> str:
        return fingerprint(self.version, self._kind, dataset.fingerprint, self._options.model_dump())

    def _write(self, dataset: Dataset) -> Export:
        context, name = self.context, self._version_of(dataset)
        # A copy gets checksums of its own, which would vouch for any damage that it took over.
        if faults := check_bytes(context, dataset.files):
            self._dataset.withdraw(dataset)
            raise UserError(f"Nothing was exported: {faults[0]}. The next run rebuilds the dataset.")
        if isinstance(self._options, NpyExport):
            parts, others = npy_parts(context, dataset, self._options)
        else:
            parts, others = document_parts(context, self._dataset.select.read.ensure(), dataset, self._options)
        relative, receipts = f"{context.name}/exports/{self._kind}/{name}", context.work / "exports" / name
        folder, documents, tokens = context.root / relative, 0, 0
        files: dict[str, StoredFile] = {}
        with context.track("exporting", dataset.tokens, "tokens") as meter:
            costs = [part.cost for part in parts]
            for written in map_shards(partial(store_part, folder, receipts), parts, costs, context.workers()):
                files |= written.files
                documents, tokens = documents + written.documents, tokens + written.tokens
                meter.advance(written.tokens)
        if (documents, tokens) != (dataset.kept, dataset.tokens):
            raise UserError(
                f"{folder} was not published: it has {documents:,} documents, and the dataset {dataset.kept:,}."
            )
        for file, content in others.items():
            (folder / file).update(content)
        files |= {file: stored for file in others if (stored := stored_file(folder / file))}
        receipts.remove()
        paths = {f"{relative}/{file}": stored for file, stored in files.items()}
        return Export(context.name, name, dataset.fingerprint, relative, documents, tokens, paths)


def export_steps(dataset: WriteDataset) -> list[WriteExport]:
    return [WriteExport(dataset, kind) for kind in DESCRIPTIONS]
