"""Which assets a run is for, and why."""

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.orchestration.assets import BLEND_ASSET
from data_pipeline.orchestration.multimodal import MULTIMODAL_ASSETS
from data_pipeline.orchestration.retro import SHARED_ASSETS


def assets_of(settings: Pipeline, source: str) -> list[dg.AssetKey] | None:
    """None means all. Dagster would skip those of text for a multimodal source, but with warnings."""
    return MULTIMODAL_ASSETS if source in settings.multimodal_sources else None


def shared_assets(settings: Pipeline) -> list[dg.AssetKey]:
    """Those that span all sources."""
    return [BLEND_ASSET, *(SHARED_ASSETS if "retro" in settings.features else [])]


def why(reasons: list[str]) -> dict[str, str]:
    """A run's tags."""
    return {"why": "; ".join(reasons)[:200]}
