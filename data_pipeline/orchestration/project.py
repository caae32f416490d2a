"""Puts together the Dagster definitions for one configuration file."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.config.load import load_settings
from data_pipeline.orchestration.assets import pipeline_assets
from data_pipeline.orchestration.automation import change_sensor, cron_schedule
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.orchestration.up_to_date import up_to_date_check
from data_pipeline.stages.graph import graph_of

JOB = "build_source"


def build_definitions(config: Path, overrides: Sequence[str] = ()) -> dg.Definitions:
    settings = load_settings(config, overrides)
    check = up_to_date_check(config, settings)
    job = dg.define_asset_job(
        JOB,
        selection=dg.AssetSelection.all() - dg.AssetSelection.checks(check),  # The sensor reports that one.
        description="Builds one source, and the blend if all sources are then up to date.",
        config={"loggers": {"console": {"config": {"log_level": "INFO"}}}},  # The run's page has every event.
    )
    return dg.Definitions(
        assets=pipeline_assets(graph_of(settings), config),
        asset_checks=[check],
        jobs=[job],
        sensors=[change_sensor(config, JOB, settings)],
        schedules=[cron_schedule(config, JOB, settings)] if settings.schedule else [],
        resources={"pipeline": PipelineResource(config_file=str(config), overrides=list(overrides))},
        # A process for each step would cost seconds; the stages do their own parallel work.
        executor=dg.in_process_executor,
    )
