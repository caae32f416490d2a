"""The pipeline: assets with a partition for each source, and the blend of all sources.

Data passes between them through the output folder, never through Dagster.
"""

from collections.abc import Iterator
from functools import partial

import dagster as dg

from data_pipeline.orchestration import metadata
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.stages import chain
from data_pipeline.stages.blend import Waiting, publish_blend
from data_pipeline.stages.report import write_report
from data_pipeline.stages.verify import check_accounting, check_index

BLEND_ASSET = dg.AssetKey("training_blend")
CHECKS = {"accounting": check_accounting, "index": check_index}


def pipeline_assets(sources: dg.StaticPartitionsDefinition, *, curated: bool) -> list[dg.AssetsDefinition]:
    per_source = partial(dg.asset, partitions_def=sources)

    @per_source(output_required=False)
    def raw_corpus(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """Every record of the raw files, in shards, with exact duplicates marked."""
        if pipeline.is_multimodal(context):
            return  # Dagster then skips the assets after this one.
        with pipeline.source(context) as build:
            yield metadata.of_corpus(build, chain.ingest(build))

    @per_source(deps=[raw_corpus])
    def tokenized_corpus(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """The training tokenizer's ids for every record."""
        with pipeline.source(context) as build:
            return metadata.of_tokens(build, chain.tokenize(build))

    @per_source(deps=[raw_corpus])
    def curated_corpus(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """Each record's language, quality signals and near duplicates, and what the curation settings make of them."""
        with pipeline.source(context) as build:
            return metadata.of_curation(build, chain.curate(build))

    before_scoring = [tokenized_corpus, curated_corpus] if curated else [tokenized_corpus]

    @per_source(deps=before_scoring)
    def perplexity_scores(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """The reference model's perplexity for each document that is not ruled out already."""
        with pipeline.source(context) as build:
            return metadata.of_scores(build, chain.score(build))

    @per_source(deps=[perplexity_scores])
    def sampled_corpus(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """Which documents are kept, why the others are not, and plots of both."""
        with pipeline.source(context) as build:
            return metadata.of_selection(build, chain.sample(build))

    @per_source(
        deps=[sampled_corpus],
        check_specs=[
            dg.AssetCheckSpec(name, asset="indexed_dataset", description=check.__doc__, blocking=True)
            for name, check in CHECKS.items()
        ],
    )
    def indexed_dataset(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """The kept documents, shuffled, as Megatron's .bin and .idx, with a table of every record's fate."""
        with pipeline.source(context) as build:
            dataset = chain.index(build)
            faults = {name: check(build.root, dataset) for name, check in CHECKS.items()}
            if any(faults.values()):
                build.withdraw(dataset)
            return metadata.of_dataset(build, dataset, write_report(build.settings), faults)

    @dg.asset(deps=[indexed_dataset], output_required=False)
    def training_blend(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """Megatron's data arguments for all sources. Skipped while any source is out of date."""
        with pipeline.settings(context) as settings:
            blend = publish_blend(settings)
            report = write_report(settings)
        if isinstance(blend, Waiting):
            context.log.info(f"No blend is published: {blend}")
        else:
            yield metadata.of_blend(settings, blend, report)

    return [raw_corpus, *before_scoring, perplexity_scores, sampled_corpus, indexed_dataset, training_blend]
