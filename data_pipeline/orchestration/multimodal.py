"""The assets of multimodal sources, with a partition for each."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from data_pipeline.orchestration.metadata import image_of, materialized, path_of, work_done
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.stages.multimodal import chain
from data_pipeline.stages.multimodal.results import MediaDataset
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.report import write_report

MULTIMODAL_ASSETS = [dg.AssetKey(name) for name in ("raw_media", "media_shards", "energon_dataset")]


def multimodal_assets(sources: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    per_source = partial(dg.asset, partitions_def=sources)
    accounting = "Records read = kept + dropped, in current.json, the table of records and the shards alike."

    @per_source(output_required=False)
    def raw_media(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        """The annotation files' records, each paired by name with its images and audio."""
        if not pipeline.is_multimodal(context):
            return  # Dagster then skips the assets after this one.
        with pipeline.media_source(context) as build:
            plan = chain.pair(build)
            facts = {"files": len(plan.stamps), "media files": plan.media_files, "parts": len(plan.parts)}
            notices = {"notices": dg.MetadataValue.json(plan.notices)} if plan.notices else {}
            yield materialized(plan.fingerprint, facts | notices | work_done(build, "pairing"))

    @per_source(deps=[raw_media])
    def media_shards(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """The samples whose media decode, in WebDataset shards."""
        with pipeline.media_source(context) as build:
            total = chain.shard(build)
            kept = sum(shard.samples for shard in total.shards)
            facts = {"dagster/row_count": kept, "read": total.read, "shards": len(total.shards)}
            dropped = {f"dropped: {reason}": count for reason, count in total.dropped.items()}
            problems = {"first dropped": dg.MetadataValue.json(total.problems)} if total.problems else {}
            return materialized(total.fingerprint, facts | dropped | problems | work_done(build, "checking media"))

    @per_source(
        deps=[media_shards],
        check_specs=[dg.AssetCheckSpec("accounting", asset="energon_dataset", description=accounting, blocking=True)],
    )
    def energon_dataset(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> dg.MaterializeResult:
        """The shards as a Megatron-Energon dataset, with a table of every record's fate."""
        with pipeline.media_source(context) as build:
            dataset = chain.publish(build)
            if faults := build.accounting_faults(dataset):
                build.withdraw(dataset)
            check = dg.AssetCheckResult(
                passed=not faults, description="; ".join(faults) or None, metadata={"source": build.name}
            )
            facts = _facts(build, dataset) | {"report": path_of(write_report(build.settings))}
            return materialized(dataset.fingerprint, facts | work_done(build, "measuring"), [check])

    return [raw_media, media_shards, energon_dataset]


def _facts(build: MediaBuild, dataset: MediaDataset) -> dict[str, Any]:
    facts: dict[str, Any] = {"dagster/row_count": dataset.kept, "sample type": dataset.sample_type, **dataset.splits}
    facts |= {"energon": path_of(build.root / dataset.energon), "documents": path_of(build.root / dataset.documents)}
    if profile := build.profile(dataset):
        facts |= {"tokens": dataset.tokens, "packing efficiency": round(profile.packing, 4)}
        facts |= {f"plot: {name.removesuffix('.png')}": image_of(png) for name, png in profile.plots.items()}
    return facts
