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
    @dg.asset(deps=["indexed_dataset"], partitions_def=sources, pool="gpu", group_name="retro", output_required=False)
    def retro_chunks(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """A vector for each chunk of each published document."""
        with pipeline.source(context) as build:
            chunks = embed_chunks(build)
        if not chunks:
            context.log.info("Nothing is embedded: the dataset is not up to date")
        else:
            facts = {"dagster/row_count": chunks.chunks, "documents": chunks.documents, "width": chunks.width}
            yield materialized(chunks.fingerprint, facts | work_done(build, "embedding"))

    @dg.asset(deps=[retro_chunks, BLEND_ASSET], group_name="retro", output_required=False)
    def retro_index(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """A FAISS index of the chunks in the training split of all sources."""
        with pipeline.settings(context) as settings:
            index = build_index(settings)
        if isinstance(index, Waiting):
            context.log.info(f"No index is built: {index}")
        else:
            facts = {"dagster/row_count": index.chunks, "factory": index.factory, "nprobe": index.nprobe}
            yield materialized(index.fingerprint, facts | {"file": path_of(open_output(settings.output) / index.path)})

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

    @dg.asset(deps=[retro_index], pool="gpu", group_name="retro", output_required=False)
    def retro_neighbors(
        context: dg.AssetExecutionContext, pipeline: PipelineResource
    ) -> Iterator[dg.MaterializeResult]:
        """For each chunk of each GPT sample, the nearest chunks outside the documents that the sample touches."""
        with pipeline.settings(context) as settings:
            found = find_neighbors(settings)
        if isinstance(found, Waiting):
            context.log.info(f"No neighbours are sought: {found}")
        else:
            facts = {f"{split} samples": queried.items for split, queried in found.splits.items()}
            yield materialized(found.fingerprint, facts | {"missing neighbours": found.missing})

    return [retro_chunks, retro_index, recall, retro_neighbors]
