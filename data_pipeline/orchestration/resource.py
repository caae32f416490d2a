"""What an asset needs from its run: the settings, and its source, locked until the run ends."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import dagster as dg
from pydantic import Field, PrivateAttr

from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.orchestration.killed_runs import end_killed_runs, sign_of_life
from data_pipeline.orchestration.runs import is_automatic, runs_under_way
from data_pipeline.stages.build import open_build
from data_pipeline.stages.context import Context


class PipelineResource(dg.ConfigurableResource):
    """The settings of `pipeline.yaml`, read when a run starts."""

    config_file: str | None = Field(default=None, description="Default: $DATA_PIPELINE_CONFIG, else ./pipeline.yaml.")
    overrides: list[str] = Field(
        default=[], description="Settings for this run alone, as KEY=VALUE, such as sampling.seed=7."
    )
    _held: ExitStack = PrivateAttr(default_factory=ExitStack)
    _settings: Pipeline | None = PrivateAttr(default=None)
    _sources: dict[str, Context] = PrivateAttr(default_factory=dict)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        self._settings, self._sources = None, {}
        with ExitStack() as self._held:
            if context.instance and context.run:
                end_killed_runs(context.instance)
                self._held.enter_context(sign_of_life(context.instance, context.run.run_id))
            yield self

    @contextmanager
    def settings(
        self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext, *, code_from: Path
    ) -> Iterator[Pipeline]:
        """Within the block, the stages' log goes to the run's, and a `UserError` fails the step with its message.

        `code_from` is the settings file that the definitions were loaded from. A run cannot name other code than it.
        """
        logger, handler = logging.getLogger("data_pipeline"), _Forward(context.log)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            self._settings = self._settings or load_settings(self.config_file, self.overrides, code_from=code_from)
            yield self._settings
            return
        except UserError as error:
            message = str(error)
        finally:
            logger.removeHandler(handler)
        raise dg.Failure(message, allow_retries=False) from None

    def source(self, context: dg.AssetExecutionContext) -> Context:
        """The run's partition. To be called within `settings`."""
        assert self._settings
        (name,) = chosen_sources(self._settings, [context.partition_key])
        if name not in self._sources:
            wait = _should_wait(context, name)
            self._sources[name] = self._held.enter_context(open_build(self._settings, name, wait=wait))
        return self._sources[name]


def _should_wait(context: dg.AssetExecutionContext, source: str) -> bool:
    """Whether to wait for another run on the source. A command is refused instead, unless nobody started that run."""
    return bool(context.run.remote_job_origin) or any(map(is_automatic, runs_under_way(context.instance, source)))


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, record.getMessage())
