"""Runs the assets in this process, recorded in the same history as the UI's runs."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.config.load import load_settings
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.orchestration.shared import assets_of, shared_assets, why

# The command line prints the stages' own log instead.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Capturing the output would take the terminal from the progress bars, and its helpers print tracebacks on Ctrl-C.
UNCAPTURED = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}


class Launcher:
    def __init__(self, config: Path, overrides: Sequence[str], home: Path) -> None:
        self._job = build_definitions(config, overrides).resolve_job_def(JOB)
        self._settings = load_settings(config, overrides)
        self._shared = shared_assets(self._settings)
        self._instance = dg.DagsterInstance.local_temp(str(home), overrides=UNCAPTURED)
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
            asset_selection=assets_of(self._settings, source) if source else self._shared,
            raise_on_error=False,
            tags=why(reasons),
        )
        if result.success:
            return {}
        checks = result.get_asset_check_evaluations()
        if failed := [check for check in checks if not check.passed and check.asset_key not in self._shared]:
            return {str(source): f"{failed[0].description}. The next run rebuilds the dataset."}
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            # Ray wraps an interruption in an error of its own.
            if failure.error and any(
                e and "Interrupt" in str(e.cls_name) for e in (failure.error, failure.error.cause)
            ):
                break
            stated = failure.user_failure_data and failure.user_failure_data.description
            is_shared = dg.AssetKey(str(event.step_key)) in self._shared
            name = str(event.step_key).removeprefix("training_") if is_shared else str(source)
            return {name: str(stated or failure.error_display_string)}
        raise KeyboardInterrupt
