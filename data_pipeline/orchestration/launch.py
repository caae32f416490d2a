"""Runs the assets in this process, recorded in the same history as the UI's runs."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.config.load import load_settings
from data_pipeline.orchestration.failures import describe, was_interrupted
from data_pipeline.orchestration.history import open_history
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.orchestration.shared import why
from data_pipeline.stages.graph import graph_of

# The command line prints the stages' own log instead.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Capturing the output would take the terminal from the progress bars, and its helpers print tracebacks on Ctrl-C.
UNCAPTURED = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}
ENDINGS = (dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)


class Launcher:
    def __init__(self, config: Path, overrides: Sequence[str], home: Path) -> None:
        self._job = build_definitions(config, overrides).resolve_job_def(JOB)
        self._graph = graph_of(load_settings(config, overrides))
        self._shared = [dg.AssetKey(name) for name in self._graph.shared]
        self._instance = open_history(home, UNCAPTURED)
        # Stated, though it is the default, so that the run's page shows it.
        self._config = QUIET | {
            "resources": {"pipeline": {"config": {"config_file": str(config), "overrides": list(overrides)}}}
        }

    def run(self, source: str | None, reasons: list[str]) -> dict[str, str]:
        """Builds a source and then the shared assets, or with None those alone. Returns what failed, and why."""
        result = self._job.execute_in_process(
            self._config,
            instance=self._instance,
            partition_key=source,
            asset_selection=[dg.AssetKey(name) for name in self._graph.run_of(source)] if source else self._shared,
            raise_on_error=False,
            tags=why(reasons),
        )
        if result.success:
            return {}
        if was_interrupted(result.all_events):
            raise KeyboardInterrupt
        checks = result.get_asset_check_evaluations()
        if failed := [check for check in checks if not check.passed and check.asset_key not in self._shared]:
            return {str(source): f"{failed[0].description}. The next run rebuilds the dataset."}
        for event in result.get_step_failure_events():
            is_shared = dg.AssetKey(str(event.step_key)) in self._shared
            return {str(event.step_key).removeprefix("training_") if is_shared else str(source): describe(event)}
        ending = next(event for event in result.all_events if event.event_type in ENDINGS)
        return {source or "blend": describe(ending)}
