"""The assets that span all sources."""

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.orchestration.assets import BLEND_ASSET
from data_pipeline.orchestration.retro import SHARED_ASSETS


def shared_assets(settings: Pipeline) -> list[dg.AssetKey]:
    return [BLEND_ASSET, *(SHARED_ASSETS if "retro" in settings.features else [])]
