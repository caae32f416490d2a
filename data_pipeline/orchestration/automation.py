"""Starts runs without a person: when a source's files or settings change, or on a cron schedule."""

import os
import time
from pathlib import Path

import dagster as dg
import msgspec

from data_pipeline.config.load import load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError, one_line
from data_pipeline.formats.published import BLEND
from data_pipeline.orchestration.decisions import Memory, Verdict, decide
from data_pipeline.orchestration.killed_runs import end_killed_runs, end_unstarted_runs
from data_pipeline.orchestration.looks import Look, Lookout
from data_pipeline.orchestration.runs import is_busy, last_run, shown_as_failed
from data_pipeline.orchestration.shared import why
from data_pipeline.orchestration.up_to_date import check_key, report, verdict_of
from data_pipeline.stages.graph import Graph, graph_of
from data_pipeline.store.fingerprint import fingerprint

UI_VARIABLE = "DATA_PIPELINE_UI"
# Files count as complete once they have not changed for this long.
QUIET_SECONDS = 10
# Stands for the settings among the names of sources, none of which has a space.
SETTINGS = "The settings"

Tick = dg.SensorEvaluationContext | dg.ScheduleEvaluationContext


class Cursor(msgspec.Struct):
    memories: dict[str, Memory] = {}


def change_sensor(config: Path, job: str, loaded: Pipeline) -> dg.SensorDefinition:
    watcher = _Watcher(config, job, loaded)

    @dg.sensor(job_name=job, minimum_interval_seconds=QUIET_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
    def source_changed(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Builds a source whose files or settings changed, once its files have stopped growing."""
        return watcher.tick(context)

    return source_changed


class _Watcher:
    """The sensor. It lives as long as the definitions stay loaded; what must outlast that is in the cursor."""

    def __init__(self, config: Path, job: str, loaded: Pipeline) -> None:
        self._config, self._job, self._loaded = config, job, loaded
        self._lookout, self._graph = Lookout(loaded), graph_of(loaded)
        self._loaded_assets = list(self._graph.nodes)
        self._verdicts: dict[str, Verdict] = {}

    def tick(self, context: dg.SensorEvaluationContext) -> dg.SensorResult:
        _clear_away(context)
        cursor = msgspec.json.decode(context.cursor or "{}", type=Cursor)
        if not self._verdicts:  # The UI was started anew, perhaps on a machine with more memory.
            for memory in cursor.memories.values():
                memory.asked_after, memory.tries = None, min(memory.tries, 1)
        verdicts = self._judge(context, cursor.memories)
        for name, verdict in verdicts.items():
            if verdict.kind == "stuck" and verdict != self._verdicts.get(name):
                context.log.error(one_line(f"{name}: {verdict.text}"))
        self._verdicts = verdicts
        report(context.instance, check_key(self._loaded), verdicts)
        requests = _requests(context, self._graph, verdicts)
        skip = None if requests else _summary(verdicts) or "Everything is up to date."
        return dg.SensorResult(requests, skip_reason=skip, cursor=msgspec.json.encode(cursor).decode())

    def _judge(self, context: dg.SensorEvaluationContext, memories: dict[str, Memory]) -> dict[str, Verdict]:
        try:
            settings = load_settings(self._config)
            if _as_written(settings) != _as_written(self._lookout.settings):
                self._graph, self._lookout = graph_of(settings), Lookout(settings)
            if settings.schedule:  # A wrong one would keep every run from loading the definitions.
                cron_schedule(self._config, self._job, settings)
        except UserError as error:
            return {SETTINGS: self._wrong(SETTINGS, str(error))}
        if list(self._graph.nodes) != self._loaded_assets:  # A run now would lack the new ones.
            return {SETTINGS: _reload(context)}
        verdicts = self._judge_by(settings, context, memories)
        if (settings.source_names, settings.schedule) != (self._loaded.source_names, self._loaded.schedule):
            verdicts[SETTINGS] = _reload(context)
        return verdicts

    def _judge_by(
        self, settings: Pipeline, context: dg.SensorEvaluationContext, memories: dict[str, Memory]
    ) -> dict[str, Verdict]:
        instance, red, verdicts = context.instance, _red(context, self._graph), {}

        def judge(name: str, look: Look | None) -> Verdict:
            if not look:
                return Verdict("waiting", "its files are still being listed")
            if look.error:
                return self._wrong(name, look.error)
            if is_busy(instance, settings, name):
                return Verdict("waiting", "waiting for its run to end")
            return decide(look, memories[name], last_run(instance, settings, name), is_red=name in red)

        for name, look in self._lookout.look(_sources(settings, self._loaded)).items():
            if look and not look.error:  # A store that is down for a while has not changed.
                _note_state(memories, name, look.state)
            verdicts[name] = judge(name, look)
        if settings.sources:
            states = [(name, memories[name].state) for name in settings.sources if name in memories]
            _note_state(memories, BLEND, fingerprint(states, settings.blend.model_dump()))
            if all(verdicts.get(name) == Verdict("current") for name in settings.sources):
                verdicts[BLEND] = judge(BLEND, self._lookout.look([BLEND])[BLEND])
        return verdicts

    def _wrong(self, name: str, error: str) -> Verdict:
        is_lasting = name in self._verdicts and self._verdicts[name].kind in ("suspect", "stuck")
        return Verdict("stuck" if is_lasting else "suspect", error)


def cron_schedule(config: Path, job: str, loaded: Pipeline) -> dg.ScheduleDefinition:
    def build_stale_sources(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Builds each source that is out of date, unless its files are still growing."""
        _clear_away(context)
        try:
            settings = load_settings(config)
            graph = graph_of(settings)
        except UserError as error:
            graph, verdicts = graph_of(loaded), {SETTINGS: Verdict("stuck", str(error))}
        else:
            verdicts = _judge_once(context, settings, loaded, _red(context, graph))
        for name, verdict in verdicts.items():
            if verdict.kind == "stuck":
                context.log.error(one_line(f"{name}: {verdict.text}"))
        report(context.instance, check_key(loaded), verdicts)
        return _requests(context, graph, verdicts) or dg.SkipReason(_summary(verdicts) or "No source needs a run.")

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


def _judge_once(
    context: dg.ScheduleEvaluationContext, settings: Pipeline, loaded: Pipeline, red: set[str]
) -> dict[str, Verdict]:
    """For the schedule, which has no later tick to wait for, and gives failed runs another try."""
    lookout = Lookout(settings)

    def judge(name: str, look: Look | None) -> Verdict:
        if look and look.error:
            return verdict_of(look)
        if is_busy(context.instance, settings, name):
            return Verdict("waiting", "waiting for its run to end")
        if not look:
            return Verdict("run", "listing its files takes long, so that is left to this run")
        return Verdict("run", "its last run failed") if name in red and not look.reasons else verdict_of(look)

    looks = lookout.look(_sources(settings, loaded))
    verdicts = {name: judge(name, look) for name, look in looks.items()}
    if states := {name: look.state for name, look in looks.items() if look and look.reasons}:
        time.sleep(QUIET_SECONDS)
        for name, look in lookout.look(states).items():
            is_growing = look and look.state != states[name]
            verdicts[name] = Verdict("waiting", "its files are still changing") if is_growing else judge(name, look)
    if settings.sources and all(verdicts.get(name) == Verdict("current") for name in settings.sources):
        verdicts[BLEND] = judge(BLEND, lookout.look([BLEND])[BLEND])
    return verdicts


def _clear_away(context: Tick) -> None:
    end_killed_runs(context.instance)
    if context.repository_def:
        end_unstarted_runs(context.instance, context.repository_def)


def _red(context: Tick, graph: Graph) -> set[str]:
    return shown_as_failed(context.instance, context.repository_def, graph) if context.repository_def else set()


def _sources(settings: Pipeline, loaded: Pipeline) -> list[str]:
    """Those that have a partition."""
    return [name for name in settings.source_names if name in loaded.source_names]


def _as_written(settings: Pipeline) -> str:
    """Settings that are equal may still differ in their order, or in a default that a source states for itself."""
    return settings.model_dump_json(exclude_unset=True)


def _note_state(memories: dict[str, Memory], name: str, state: str) -> None:
    if name not in memories or memories[name].state != state:
        memories[name] = Memory(state, time.time())


def _requests(context: Tick, graph: Graph, verdicts: dict[str, Verdict]) -> list[dg.RunRequest]:
    def assets_for(name: str) -> list[dg.AssetKey]:
        keys = map(dg.AssetKey, graph.shared if name == BLEND else graph.run_of(name))
        return [key for key in keys if not context.repository_def or key in context.repository_def.assets_defs_by_key]

    return [
        dg.RunRequest(
            # A schedule may ask for several runs only if each has a key. A sensor could use a key only once.
            run_key=name if isinstance(context, dg.ScheduleEvaluationContext) else None,
            partition_key=None if name == BLEND else name,
            asset_selection=assets_for(name),
            tags=why([verdict.text]),
        )
        for name, verdict in verdicts.items()
        if verdict.kind == "run"
    ]


def _summary(verdicts: dict[str, Verdict]) -> str:
    return "\n".join(f"{name}: {verdict.text}" for name, verdict in verdicts.items() if verdict.text)


def _reload(context: dg.SensorEvaluationContext) -> Verdict:
    """Only the web server can have the definitions loaded again."""
    from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError

    address, origin = os.environ.get(UI_VARIABLE, "127.0.0.1:3000"), context.code_location_origin
    try:
        DagsterGraphQLClient(address, timeout=30).reload_repository_location(origin.location_name if origin else "")
    except DagsterGraphQLClientError:
        advice = f"reload the definitions, or set {UI_VARIABLE}"
        return Verdict("stuck", f"the sources, assets or schedule changed, but no UI answers at {address}: {advice}")
    return Verdict("waiting", "the sources, assets or schedule changed: reloading the definitions")
