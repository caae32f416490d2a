"""The check that shows in the UI's graph whether all is up to date: yellow while it is not, red if it will not be.

The sensor and the schedule report it, since what it is about changes between runs.
"""

from collections.abc import Mapping
from pathlib import Path

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND
from data_pipeline.orchestration.decisions import Verdict
from data_pipeline.orchestration.looks import Look, take_look
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.stages.text.source import listing_once


def check_key(settings: Pipeline) -> dg.AssetCheckKey:
    return dg.AssetCheckKey(dg.AssetKey("training_blend" if settings.sources else "energon_dataset"), "up_to_date")


def up_to_date_check(config: Path, loaded: Pipeline) -> dg.AssetChecksDefinition:
    key = check_key(loaded)

    @dg.asset_check(asset=key.asset_key, name=key.name)
    def up_to_date(context: dg.AssetCheckExecutionContext, pipeline: PipelineResource) -> dg.AssetCheckResult:
        """The settings are valid, and all that is published is what they and the raw files call for."""
        with pipeline.settings(context, code_from=config) as settings, listing_once():
            names = [*settings.source_names, *([BLEND] if settings.sources else [])]
            result = _evaluation(key, {name: verdict_of(take_look(settings, name)) for name in names})
        return dg.AssetCheckResult(passed=result.passed, severity=result.severity, description=result.description)

    return up_to_date


def verdict_of(look: Look) -> Verdict:
    """Without regard to earlier runs."""
    if look.error:
        return Verdict("stuck", look.error)
    return Verdict("run", "; ".join(look.reasons)) if look.reasons else Verdict("current")


def report(instance: dg.DagsterInstance, key: dg.AssetCheckKey, verdicts: Mapping[str, Verdict]) -> None:
    """Records the check's result, unless the UI shows that already. It shows none from before a materialization."""
    evaluation, record = _evaluation(key, verdicts), instance.get_latest_asset_check_evaluation_record(key)
    made = instance.get_latest_materialization_event(key.asset_key)
    shown = record and record.create_timestamp > (made.timestamp if made else 0) and record.evaluation
    if getattr(shown, "description", None) != evaluation.description:
        instance.report_runless_asset_event(evaluation)


def _evaluation(key: dg.AssetCheckKey, verdicts: Mapping[str, Verdict]) -> dg.AssetCheckEvaluation:
    stuck = [f"{name}: {verdict.text}" for name, verdict in verdicts.items() if verdict.kind == "stuck"]
    behind = [name for name, verdict in verdicts.items() if verdict.kind != "current"]
    description = "\n\n".join(stuck) or (f"Not up to date yet: {', '.join(behind)}" if behind else "All is up to date")
    severity = dg.AssetCheckSeverity.ERROR if stuck else dg.AssetCheckSeverity.WARN
    return dg.AssetCheckEvaluation(key.asset_key, key.name, not behind, severity=severity, description=description)
