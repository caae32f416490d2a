"""What Dagster's history says of a source, or of the blend: which runs are under way, and how the last one ended."""

from dataclasses import dataclass
from typing import Literal

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND
from data_pipeline.orchestration.failures import describe, was_interrupted
from data_pipeline.stages.graph import Graph
from data_pipeline.store.output import is_claimed

PARTITION_TAG = "dagster/partition"
UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]
ENDED = [dg.DagsterRunStatus[name] for name in ("SUCCESS", "FAILURE", "CANCELED")]


@dataclass(frozen=True)
class Ended:
    run_id: str
    started: float
    ended: float
    how: Literal["succeeded", "failed", "cancelled", "interrupted"]
    """A run is interrupted if it fails without an error in a step, as when it is killed or the UI is stopped."""
    error: str
    is_automatic: bool
    has_overrides: bool


def is_busy(instance: dg.DagsterInstance, settings: Pipeline, name: str) -> bool:
    """Every run of a source of text ends by publishing the blend, by the settings that it started with."""
    if name == BLEND:
        runs = instance.get_runs(dg.RunsFilter(statuses=UNDER_WAY))
        return any(run.tags.get(PARTITION_TAG) not in settings.multimodal_sources for run in runs)
    return bool(runs_under_way(instance, name)) or is_claimed(settings.output, name)


def runs_under_way(instance: dg.DagsterInstance, source: str) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(statuses=UNDER_WAY, tags={PARTITION_TAG: source})))


def is_automatic(run: dg.DagsterRun) -> bool:
    return bool({"dagster/sensor_name", "dagster/schedule_name"} & run.tags.keys())


def last_run(instance: dg.DagsterInstance, settings: Pipeline, name: str) -> Ended | None:
    """The run that ended last."""
    wanted = dg.RunsFilter(statuses=ENDED, tags=None if name == BLEND else {PARTITION_TAG: name})
    for record in instance.get_run_records(wanted, limit=20 if name == BLEND else 1, order_by="update_timestamp"):
        if name != BLEND or record.dagster_run.tags.get(PARTITION_TAG) not in settings.multimodal_sources:
            return _ended(instance, record)
    return None


def shown_as_failed(instance: dg.DagsterInstance, repository: dg.RepositoryDefinition, graph: Graph) -> set[str]:
    """The sources, and perhaps `BLEND`, of which the UI's graph has an asset in red.

    An asset that is not a source's own would stay grey or red for that source for ever, so this marks it as off.
    """
    failed = set()
    for key, asset in repository.assets_defs_by_key.items():
        if key.path[0] not in graph.nodes:
            continue
        if sources := asset.partitions_def:
            statuses = instance.get_status_by_partition(key, sources.get_partition_keys(), sources) or {}
            for name, status in statuses.items():
                if name not in graph.sources or (status and status.name != "FAILED"):
                    continue
                if key.path[0] in graph.assets_of(name):
                    failed |= {name} if status else set()
                else:
                    note = {key.path[0]: "off for this source"}
                    instance.report_runless_asset_event(dg.AssetMaterialization(key, partition=name, metadata=note))
            continue
        for entry in (record.asset_entry for record in instance.get_asset_records([key])):
            made_by = entry.last_materialization and entry.last_materialization.run_id
            run = entry.last_run_id and entry.last_run_id != made_by and instance.get_run_by_id(entry.last_run_id)
            if run and run.status == dg.DagsterRunStatus.FAILURE:
                failed.add(BLEND)
    return failed


def _ended(instance: dg.DagsterInstance, record: dg.RunRecord) -> Ended:
    run, error = record.dagster_run, ""
    how: Literal["succeeded", "failed", "cancelled", "interrupted"] = "succeeded" if run.is_success else "cancelled"
    if run.status == dg.DagsterRunStatus.FAILURE:
        kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
        events = [entry.get_dagster_event() for entry in instance.all_logs(run.run_id, of_type=kinds)]
        if was_interrupted(events):
            # Only a person sends a signal to a command. One that reaches the UI's runs was meant for the UI.
            how = "interrupted" if run.remote_job_origin else "cancelled"
        else:
            how = "failed" if events and events[0].is_step_failure else "interrupted"
            error = describe(events[0]) if events else ""
    overrides = run.run_config.get("resources", {}).get("pipeline", {}).get("config", {}).get("overrides")  # type: ignore[attr-defined]
    started, ended = record.start_time or record.create_timestamp.timestamp(), record.update_timestamp.timestamp()
    return Ended(run.run_id, started, record.end_time or ended, how, error, is_automatic(run), bool(overrides))
