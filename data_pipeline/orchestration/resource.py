"""What an asset needs from its run: the settings, and its source, locked until the run ends."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Self, TypeVar

import dagster as dg
from pydantic import Field, PrivateAttr

from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.orchestration.killed_runs import end_killed_runs, sign_of_life
from data_pipeline.stages.build import Build
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.sources import source_build
from data_pipeline.store.output import claim

AnyBuild = TypeVar("AnyBuild", Build, MediaBuild)


class PipelineResource(dg.ConfigurableResource):
    """The settings of `pipeline.yaml`, read when a run starts."""

    config_file: str | None = Field(default=None, description="Default: $DATA_PIPELINE_CONFIG, else ./pipeline.yaml.")
    overrides: list[str] = Field(
        default=[], description="Settings for this run alone, as KEY=VALUE, such as sampling.seed=7."
    )
    _held: ExitStack = PrivateAttr(default_factory=ExitStack)
    _settings: Pipeline | None = PrivateAttr(default=None)
    _builds: dict[str, Build | MediaBuild] = PrivateAttr(default_factory=dict)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        self._settings, self._builds = None, {}
        with ExitStack() as self._held:
            if context.instance and context.run:
                end_killed_runs(context.instance)
                self._held.enter_context(sign_of_life(context.instance, context.run.run_id))
            yield self

    @contextmanager
    def settings(self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext) -> Iterator[Pipeline]:
        """Within the block, the stages' log goes to the run's, and a `UserError` fails the step with its message."""
        logger, handler = logging.getLogger("data_pipeline"), _Forward(context.log)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            self._settings = self._settings or load_settings(self.config_file, self.overrides)
            yield self._settings
            return
        except UserError as error:
            message = str(error)
        finally:
            logger.removeHandler(handler)
        raise dg.Failure(message, allow_retries=False)

    def source(self, context: dg.AssetExecutionContext) -> AbstractContextManager[Build]:
        return self._claimed(context, Build)

    def media_source(self, context: dg.AssetExecutionContext) -> AbstractContextManager[MediaBuild]:
        return self._claimed(context, MediaBuild)

    def is_multimodal(self, context: dg.AssetExecutionContext) -> bool:
        """Both kinds of source are partitions of every asset, so that one selection serves for any of them."""
        with self.settings(context) as settings:
            return context.partition_key in settings.multimodal_sources

    @contextmanager
    def _claimed(self, context: dg.AssetExecutionContext, kind: type[AnyBuild]) -> Iterator[AnyBuild]:
        with self.settings(context) as settings:
            (name,) = chosen_sources(settings, [context.partition_key])
            if name not in self._builds:
                self._builds[name] = source_build(
                    settings, name, self._held.enter_context(claim(settings.output, name))
                )
            if not isinstance(build := self._builds[name], kind):
                raise UserError(f"{context.asset_key.path[0]} is not an asset of '{name}', a source of the other kind.")
            build.meters.clear()
            yield build


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, record.getMessage())
