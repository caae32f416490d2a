"""Retro: each source's chunks, then one index, and the neighbours of the blend's samples."""

from collections.abc import Iterator

import dagster as dg

from data_pipeline.orchestration.assets import BLEND_ASSET
from data_pipeline.orchestration.metadata import materialized, path_of, work_done
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.retro.published import INDEX_MANIFEST, ChunkIndex
from data_pipeline.stages.blend import Waiting
from data_pipeline.stages.retro.chain import build_index, find_neighbors
from data_pipeline.stages.retro.chunks import embed_chunks
from data_pipeline.stages.retro.status import low_recall
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output

SHARED_ASSETS = [dg.AssetKey("retro_index"), dg.AssetKey("retro_neighbors")]
"""Those without partitions."""


def retro_assets(sources: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    @dg.asset(deps=["indexed_dataset"], partitions_def=sources, output_required=False)
    def retro_chunks(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """The source's kept documents, cut into chunks of `retro.chunk_length` tokens, with an embedding of each."""
        with pipeline.source(context) as build:
            chunks = embed_chunks(build)
        if not chunks:
            context.log.info("Nothing is embedded: the dataset is not up to date")
        else:
            facts: dict[str, object] = {"dagster/row_count": chunks.chunks, "documents": chunks.documents}
            facts |= {"embedding dimensions": chunks.width} if chunks.blocks else {"embeddings": "none: it is held out"}
            yield materialized(chunks.fingerprint, facts | work_done(build, "embedding"))

    @dg.asset(deps=[retro_chunks, BLEND_ASSET], output_required=False)
    def retro_index(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """A FAISS search index of every source's training chunks. Skipped while any source is out of date."""
        with pipeline.settings(context) as settings:
            index = build_index(settings)
        if isinstance(index, Waiting):
            context.log.info(f"No index is built: {index}")
        else:
            facts = {
                "dagster/row_count": index.chunks,
                "index type": index.factory,
                "lists searched (nprobe)": index.nprobe or "it has no lists",
                "recall at 10": round(index.recall, 4),
                "file": path_of(open_output(settings.output) / index.path),
                "file bytes": index.file.size,
            }
            yield materialized(index.fingerprint, facts)

    @dg.asset_check(asset=retro_index)
    def recall(context: dg.AssetCheckExecutionContext, pipeline: PipelineResource) -> dg.AssetCheckResult:
        """The index finds at least `retro.min_recall` of the 10 nearest chunks that exact search finds."""
        with pipeline.settings(context) as settings:
            index = load_manifest(open_output(settings.output) / INDEX_MANIFEST, ChunkIndex)
        if not (index and settings.retro):
            return dg.AssetCheckResult(passed=False, description="there is no index")
        low = low_recall(index, settings.retro.min_recall)
        facts = {"recall at 10": index.recall, "queries": index.queries}
        return dg.AssetCheckResult(passed=not low, description=low, metadata=facts)

    @dg.asset(deps=[retro_index], output_required=False)
    def retro_neighbors(
        context: dg.AssetExecutionContext, pipeline: PipelineResource
    ) -> Iterator[dg.MaterializeResult]:
        """What `RetroDataset` reads: for each chunk of each sample, the most similar chunks of other documents."""
        with pipeline.settings(context) as settings:
            found = find_neighbors(settings)
        if isinstance(found, Waiting):
            context.log.info(f"No neighbours are sought: {found}")
        else:
            facts = {f"{split} samples": queried.items for split, queried in found.splits.items()}
            facts |= {"neighbours for each chunk": found.neighbors, "neighbours not found": found.missing}
            folder = open_output(settings.output) / found.folder
            yield materialized(found.fingerprint, facts | {"folder": path_of(folder)})

    return [retro_chunks, retro_index, recall, retro_neighbors]
