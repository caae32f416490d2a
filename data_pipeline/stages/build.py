"""Opens a source, the blend or Retro with its steps: to look at it, or locked, to build it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from data_pipeline.config.load import chosen_sources
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.stages.step import with_needs
from data_pipeline.stages.steps import owners
from data_pipeline.stages.upgrade import prepare_output
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place


def look_at(settings: Pipeline, name: str) -> Any:
    """The context of that name, read-only: for a source of text, a `TextContext`."""
    return _with_steps(settings, name, open_output(settings.output))


@contextmanager
def open_build(settings: Pipeline, name: str, *, wait: bool = False) -> Iterator[Any]:
    """The context of that name, locked against other runs. If one has it, this waits for that run or is refused."""
    prepare_output(settings)
    with claim(settings.output, name, wait=wait) as output:
        yield _with_steps(settings, name, output)


@contextmanager
def open_for_checks(settings: Pipeline) -> Iterator[Callable[[str], Any]]:
    """Gives contexts by name that may pin and describe models, but hold no source's lock, and so must run no step."""
    prepare_output(settings)
    with claim(settings.output, "_the checks", wait=True) as output:
        yield lambda name: _with_steps(settings, name, output)


def _with_steps(settings: Pipeline, name: str, output: Place) -> Any:
    kinds = owners(settings)
    kind, list_steps = kinds[name if name in kinds else chosen_sources(settings, [name])[0]]
    context = kind(settings, name, output)
    context.steps = with_needs(list_steps(context), lambda need: need.context is context)
    return context
