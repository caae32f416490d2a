"""Runs the assets in this process, recorded in the same history as the UI's runs."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.orchestration.assets import BLEND_ASSET
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.stages.blend import BLEND

# The command line prints the stages' own log instead.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Capturing the output would take the terminal from the progress bars, and its helpers print tracebacks on Ctrl-C.
UNCAPTURED = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}


class Launcher:
    def __init__(self, config: Path, overrides: Sequence[str], home: Path) -> None:
        self._job = build_definitions(config, overrides).resolve_job_def(JOB)
        self._instance = dg.DagsterInstance.local_temp(str(home), overrides=UNCAPTURED)
        # Stated, though it is the default, so that the run's page shows it.
        self._config = QUIET | {
            "resources": {"pipeline": {"config": {"config_file": str(config), "overrides": list(overrides)}}}
        }

    def run(self, source: str | None) -> dict[str, str]:
        """Builds a source and then the blend, or with None the blend alone. Returns what failed, and why."""
        result = self._job.execute_in_process(
            self._config,
            instance=self._instance,
            partition_key=source,
            asset_selection=None if source else [BLEND_ASSET],
            raise_on_error=False,
        )
        if result.success:
            return {}
        if failed := [check for check in result.get_asset_check_evaluations() if not check.passed]:
            return {str(source): f"{failed[0].description}. The next run rebuilds the dataset."}
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            if failure.error and "Interrupt" in str(failure.error.cls_name):
                break
            stated = failure.user_failure_data and failure.user_failure_data.description
            name = BLEND if event.step_key == BLEND_ASSET.path[0] else str(source)
            return {name: str(stated or failure.error_display_string)}
        raise KeyboardInterrupt
