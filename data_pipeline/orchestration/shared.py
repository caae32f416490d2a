"""Which assets a run is for, and why."""

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.stages.graph import graph_of


def shared_assets(settings: Pipeline) -> list[dg.AssetKey]:
    """Those that span all sources."""
    return [dg.AssetKey(name) for name in graph_of(settings).shared]


def why(reasons: list[str]) -> dict[str, str]:
    """A run's tags."""
    return {"why": "; ".join(reasons)[:200]}
