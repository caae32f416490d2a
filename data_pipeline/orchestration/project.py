"""Puts together the Dagster definitions for one configuration file."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.config.exports import Exports
from data_pipeline.config.load import load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.orchestration.assets import pipeline_assets
from data_pipeline.orchestration.automation import change_sensor, cron_schedule
from data_pipeline.orchestration.exports import export_asset
from data_pipeline.orchestration.multimodal import multimodal_assets
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.orchestration.retro import retro_assets

JOB = "build_source"
# The icon on each asset in the UI's graph.
KINDS = {
    "raw_corpus": "parquet",
    "tokenized_corpus": "huggingface",
    "curated_corpus": "numpy",
    "perplexity_scores": "pytorch",
    "sampled_corpus": "matplotlib",
    "indexed_dataset": "megatron",
    "training_blend": "megatron",
}


def build_definitions(config: Path, overrides: Sequence[str] = ()) -> dg.Definitions:
    settings = load_settings(config, overrides)
    # Static, because Dagster's command line cannot materialize a dynamic partition on a fresh instance.
    sources = dg.StaticPartitionsDefinition(settings.source_names)
    job = dg.define_asset_job(
        JOB,
        description="Builds one source, and the blend if all sources are then up to date.",
        config={"loggers": {"console": {"config": {"log_level": "INFO"}}}},  # The run's page has every event.
    )
    return dg.Definitions(
        assets=dg.map_asset_specs(_labelled, _assets(settings, sources)),
        jobs=[job],
        sensors=[change_sensor(config, JOB, settings)],
        schedules=[cron_schedule(config, JOB, settings)] if settings.schedule else [],
        resources={"pipeline": PipelineResource(config_file=str(config), overrides=list(overrides))},
        # A process for each step would cost seconds; the stages do their own parallel work.
        executor=dg.in_process_executor,
    )


def _assets(settings: Pipeline, sources: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    """Only those that the settings ask for."""
    optional = settings.features
    return [
        *(pipeline_assets(sources, curated="curation" in optional) if settings.sources else []),
        *(export_asset(sources, kind) for kind in Exports.model_fields if kind in optional),
        *(retro_assets(sources) if "retro" in optional else []),
        *(multimodal_assets(sources) if "multimodal" in optional else []),
    ]


def _labelled(spec: dg.AssetSpec) -> dg.AssetSpec:
    """All in one group: given several, the UI's graph opens with each folded into a box."""
    kind = KINDS.get(spec.key.path[0])
    return spec.replace_attributes(group_name="pretraining", kinds={kind} if kind else set())
