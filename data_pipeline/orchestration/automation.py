"""Starts runs without a person: when a source's files or settings change, or on a cron schedule."""

import json
import os
import time
from pathlib import Path

import dagster as dg

from data_pipeline.config.load import load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.orchestration.killed_runs import end_killed_runs
from data_pipeline.orchestration.shared import shared_assets, why
from data_pipeline.stages.build import look_at
from data_pipeline.stages.context import Context
from data_pipeline.stages.graph import graph_of
from data_pipeline.stages.status import state_of, why_shared_stale, why_stale
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.output import is_claimed

UI_VARIABLE = "DATA_PIPELINE_UI"
# Files count as complete once they have not changed for this long.
QUIET_SECONDS = 10
UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


def change_sensor(config: Path, job: str, loaded: Pipeline) -> dg.SensorDefinition:
    @dg.sensor(job_name=job, minimum_interval_seconds=QUIET_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
    def source_changed(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Builds a source whose files or settings changed, once its files have stopped growing."""
        end_killed_runs(context.instance)
        try:
            settings = load_settings(config)
        except UserError as error:
            return dg.SensorResult(skip_reason=str(error))
        # By source: the state at the last tick, and the last state that was acted on. Each state gets one run, so a
        # failure is not retried for ever, and a run with overrides is not undone.
        cursor = json.loads(context.cursor or '{"seen": {}, "handled": {}}')
        requests: list[dg.RunRequest] = []
        notes = []
        if (settings.source_names, list(graph_of(settings).nodes)) != (
            loaded.source_names,
            list(graph_of(loaded).nodes),
        ):
            notes.append(_reload(context))
        for name in (name for name in settings.source_names if name in loaded.source_names):
            try:
                build = look_at(settings, name)
                state, previous = state_of(build), cursor["seen"].get(name)
                cursor["seen"][name] = state
                if state == cursor["handled"].get(name):
                    continue
                if state != previous or _is_busy(context.instance, build):
                    notes.append(f"{name}: waiting for its files to settle, or for its run to end")
                    continue
                if list(graph_of(settings).nodes) != list(
                    graph_of(loaded).nodes
                ):  # A run now would lack the new assets.
                    continue
                if reasons := why_stale(build):
                    requests.append(_request(name, reasons))
                cursor["handled"][name] = state
            except UserError as error:
                notes.append(f"{name}: {error}")
        # A source can become up to date without a run, when the change that made it stale is undone.
        mix = fingerprint(
            [(name, cursor["handled"].get(name)) for name in settings.sources], settings.blend.model_dump()
        )
        # A run that is under way will publish the blend by the settings that it started with.
        is_busy = notes or context.instance.get_runs(dg.RunsFilter(statuses=UNDER_WAY), limit=1)
        if requests:
            cursor["blend"] = None
        elif not is_busy and cursor.get("blend") != mix:
            cursor["blend"], requests = mix, _shared_request(settings)
        skip = None if requests else "; ".join(notes) or "Nothing has changed."
        return dg.SensorResult(requests, skip_reason=skip, cursor=json.dumps(cursor))

    return source_changed


def cron_schedule(config: Path, job: str, loaded: Pipeline) -> dg.ScheduleDefinition:
    def build_stale_sources(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Builds each source that is out of date, unless its files are still growing."""
        end_killed_runs(context.instance)
        settings, stale = load_settings(config), {}
        for name in (name for name in settings.source_names if name in loaded.source_names):
            try:
                build = look_at(settings, name)
                if (reasons := why_stale(build)) and not _is_busy(context.instance, build):
                    stale[name] = build.raw_state, reasons
            except UserError as error:
                context.log.warning(f"{name}: {error}")
        if not stale:
            return _shared_request(settings) or dg.SkipReason("No source needs a run.")
        time.sleep(QUIET_SECONDS)
        return [
            _request(name, reasons)
            for name, (state, reasons) in stale.items()
            if (build := look_at(settings, name)).raw_state == state and not _is_busy(context.instance, build)
        ]

    try:
        return dg.schedule(
            str(loaded.schedule),
            job_name=job,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )(build_stale_sources)
    except dg.DagsterInvalidDefinitionError:
        raise UserError(
            f"{config}: schedule: '{loaded.schedule}' is not a cron expression, such as '0 3 * * *'"
        ) from None


def _is_busy(instance: dg.DagsterInstance, build: Context) -> bool:
    runs = dg.RunsFilter(statuses=UNDER_WAY, tags={"dagster/partition": build.name})
    return bool(instance.get_runs(runs, limit=1)) or is_claimed(build.settings.output, build.name)


def _request(name: str, reasons: list[str]) -> dg.RunRequest:
    return dg.RunRequest(partition_key=name, tags=why(reasons))


def _shared_request(settings: Pipeline) -> list[dg.RunRequest]:
    try:
        reasons = why_shared_stale(settings)
    except UserError as error:  # The run will show it.
        reasons = [str(error)]
    return [dg.RunRequest(asset_selection=shared_assets(settings), tags=why(reasons))] if reasons else []


def _reload(context: dg.SensorEvaluationContext) -> str:
    """Partitions and assets are fixed when the definitions load, and only the web server can have them loaded again."""
    from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError

    address, origin = os.environ.get(UI_VARIABLE, "127.0.0.1:3000"), context.code_location_origin
    try:
        DagsterGraphQLClient(address, timeout=30).reload_repository_location(origin.location_name if origin else "")
    except DagsterGraphQLClientError:
        return f"The assets changed, but no UI answers at {address}: reload the definitions, or set {UI_VARIABLE}"
    return "The assets changed: reloading the definitions"
