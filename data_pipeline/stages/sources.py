"""What is left to do for a source of either kind, and for the results that span all sources. Changes nothing."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import Blend
from data_pipeline.stages.blend import is_published
from data_pipeline.stages.build import Build
from data_pipeline.stages.exports.published import why_exports_stale
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.retro.status import why_chunks_stale, why_retro_stale
from data_pipeline.stages.status import why_stale
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place


def source_build(settings: Pipeline, name: str, root: Place | None = None) -> Build | MediaBuild:
    """Read-only, unless `root` is the output as claimed for this source."""
    return (Build if name in settings.sources else MediaBuild)(settings, name, root or open_output(settings.output))


def why_unfinished(build: Build | MediaBuild) -> list[str]:
    """Empty if its dataset, and all that the settings have made from that, are up to date."""
    if isinstance(build, MediaBuild):
        return build.why_stale()
    return why_stale(build) or [*why_exports_stale(build), *why_chunks_stale(build)]


def why_shared_unfinished(settings: Pipeline, blend: Blend) -> list[str]:
    """`blend` is the one that the sources, all up to date, call for."""
    return why_retro_stale(settings) if is_published(settings, blend) else ["the blend changed"]
