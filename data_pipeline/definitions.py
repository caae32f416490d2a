"""The Dagster code location, for `$DATA_PIPELINE_CONFIG` or else `./pipeline.yaml`."""

from data_pipeline.config.load import config_path
from data_pipeline.execution.collector import collect_seldom
from data_pipeline.orchestration.project import build_definitions

collect_seldom()
defs = build_definitions(config_path())
