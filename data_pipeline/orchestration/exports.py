"""An asset for each kind of export."""

from collections.abc import Iterator

import dagster as dg

from data_pipeline.orchestration import metadata
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.stages.exports.export import export

DESCRIPTIONS = {
    "npy": "The dataset's tokens as .npy shards with an index.json, which Optimus-DL reads.",
    "documents": "The kept documents' text and metadata, as JSON Lines or Parquet.",
}


def export_asset(sources: dg.StaticPartitionsDefinition, kind: str) -> dg.AssetsDefinition:
    @dg.asset(
        name=f"{kind}_export",
        description=DESCRIPTIONS[kind],
        deps=["indexed_dataset"],
        partitions_def=sources,
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        with pipeline.source(context) as build:
            if exported := export(build, kind):
                yield metadata.of_export(build, exported)

    return asset
