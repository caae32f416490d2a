"""`npy_export` and `documents_export`: writes what is missing, checks the counts, and only then publishes."""

from functools import partial

from data_pipeline.config.exports import DocumentsExport, NpyExport
from data_pipeline.errors import UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats.published import Dataset, StoredFile
from data_pipeline.stages import chain
from data_pipeline.stages.build import Build
from data_pipeline.stages.exports.documents import document_parts
from data_pipeline.stages.exports.npy import npy_parts
from data_pipeline.stages.exports.parts import store_part
from data_pipeline.stages.exports.published import Export, current_export, export_name, pointer_of, wanted_exports
from data_pipeline.stages.repair import stage
from data_pipeline.stages.verify import check_bytes, stored_file
from data_pipeline.store.manifests import save_manifest


def export(build: Build, kind: str) -> Export | None:
    """None if the settings ask for no such export of this source."""
    return stage(partial(_export, kind=kind))(build) if kind in wanted_exports(build) else None


def _export(build: Build, kind: str) -> Export:
    dataset = chain.index(build)
    return current_export(build, kind) or save_manifest(
        pointer_of(build, kind), _write(build, kind, dataset), durable=True
    )


def _write(build: Build, kind: str, dataset: Dataset) -> Export:
    # A copy gets checksums of its own, which would vouch for any damage that it took over.
    if faults := check_bytes(build.root, dataset):
        build.withdraw(dataset)
        raise UserError(f"Nothing was exported: {faults[0]}. The next run rebuilds the dataset.")
    match options := wanted_exports(build)[kind]:
        case NpyExport():
            parts, others = npy_parts(build, dataset, options)
        case DocumentsExport():
            parts, others = document_parts(build, dataset, options)
    name = export_name(build, kind, dataset)
    relative, receipts = f"{build.name}/exports/{kind}/{name}", build.work / "exports" / name
    folder, documents, tokens = build.root / relative, 0, 0
    files: dict[str, StoredFile] = {}
    with build.track("exporting", dataset.tokens, "tokens") as meter:
        for receipt in map_shards(partial(store_part, folder, receipts), parts, [p.cost for p in parts], build.workers):
            files |= receipt.files
            documents, tokens = documents + receipt.documents, tokens + receipt.tokens
            meter.advance(receipt.tokens)
    if (documents, tokens) != (dataset.kept, dataset.tokens):
        raise UserError(
            f"{folder} was not published: it has {documents:,} documents, and the dataset {dataset.kept:,}."
        )
    for file, content in others.items():
        (folder / file).update(content)
    files |= {file: stored for file in others if (stored := stored_file(folder / file))}
    receipts.remove()
    return Export(
        build.name,
        name,
        dataset.fingerprint,
        relative,
        documents,
        tokens,
        {f"{relative}/{file}": stored for file, stored in files.items()},
    )
