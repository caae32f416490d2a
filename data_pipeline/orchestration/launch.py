"""Runs the assets in this process, recorded in the same history as the UI's runs."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from data_pipeline.orchestration.project import JOB, build_definitions

# The command line prints the stages' own log instead.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Launcher:
    def __init__(self, config: Path, overrides: Sequence[str], home: Path) -> None:
        self._job = build_definitions(config, overrides).resolve_job_def(JOB)
        self._instance = dg.DagsterInstance.from_config(str(home))
        # Stated, though it is the default, so that the run's page shows it.
        self._config = QUIET | {
            "resources": {"pipeline": {"config": {"config_file": str(config), "overrides": list(overrides)}}}
        }

    def run(self, source: str) -> str | None:
        """Builds a source, then the blend if it can be. Returns why that failed, if it did."""
        result = self._job.execute_in_process(
            self._config, instance=self._instance, partition_key=source, raise_on_error=False
        )
        if result.success:
            return None
        if failed := [check for check in result.get_asset_check_evaluations() if not check.passed]:
            return f"{failed[0].description}. See `data-pipeline verify`."
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            if failure.user_failure_data:
                return failure.user_failure_data.description
            if failure.error and "Interrupt" in str(failure.error.cls_name):
                raise KeyboardInterrupt
            return failure.error_display_string
        raise KeyboardInterrupt
