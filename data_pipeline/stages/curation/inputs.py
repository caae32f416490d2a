"""What decides a source's curation, besides its own records. Reads only, and imports nothing heavy."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from data_pipeline.config.curation import EvaluationSet
from data_pipeline.errors import UserError
from data_pipeline.readers.listing import RawFile, is_on_hub, list_source, origin_of
from data_pipeline.readers.remote import is_url
from data_pipeline.store.fingerprint import checksum, fingerprint

if TYPE_CHECKING:
    from data_pipeline.stages.build import Build

# Raise it when the same inputs would give other signals or verdicts.
VERSION = 1
# The same for near duplicates alone, so that sources without that step stay up to date.
NEAR_DUPLICATES_VERSION = 2


class Curated(Struct, frozen=True):
    """The stage's summary."""

    fingerprint: str
    notes: list[str]
    """For the report: what was dropped by which rule and for which evaluation set, and what was not checked."""


def curation_inputs(build: "Build") -> dict[str, Any] | None:
    """None if no step is on."""
    if not build.curation.is_on:
        return None
    sources: dict[str, Any] = {}
    pending = list(build.curation.priority_over(build.name))
    while pending:  # What a priority source keeps depends in turn on the sources that it yields to.
        if (name := pending.pop(0)) not in sources:
            other = other_source(build, name)
            with _about(f"The source '{name}' in near_duplicates.priority"):
                sources[name] = {"files": other.raw_state, "curation": fingerprint(_steps(other))}
            pending += other.curation.priority_over(name)
    return _steps(build) | ({"priority_sources": sources} if sources else {})


def curated_name(corpus: str, inputs: dict[str, Any] | None) -> str:
    return fingerprint(VERSION, "curate", corpus, inputs)


def other_source(build: "Build", name: str) -> "Build":
    """Not locked, so it is only to be read."""
    return type(build)(build.settings, name, replace(build.root, staging=None))


def evaluation_state(build: "Build") -> dict[str, str]:
    """For each set's label, a name that changes whenever its records may."""
    sets = given.paths if (given := build.curation.decontaminate) else ()
    return {each.label: _state(each, build.settings.output) for each in sets}


def naming(evaluation: EvaluationSet) -> AbstractContextManager[None]:
    return _about(f"The evaluation set '{evaluation.label}' in decontaminate.paths")


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from error


def _steps(build: "Build") -> dict[str, Any]:
    steps = {name: step.model_dump(mode="json") for name, step in build.curation if step}
    if "decontaminate" in steps:
        steps["decontaminate"]["paths"] = evaluation_state(build)
    if "near_duplicates" in steps:
        steps["near_duplicates"]["version"] = NEAR_DUPLICATES_VERSION
    return steps


def _state(evaluation: EvaluationSet, output: str) -> str:
    if is_on_hub(evaluation):  # Like a source, it is not looked up again until its settings change.
        return fingerprint(evaluation.model_dump(mode="json", exclude_defaults=True))
    settings = evaluation.model_dump(mode="json", exclude={"path", "dataset"}, exclude_defaults=True)
    is_local = not is_url(origin_of(evaluation))
    with naming(evaluation):
        files = list_source(evaluation, output=output).files
        return fingerprint(settings, [(f.name, _content(f) if is_local and f.location else f.stamp) for f in files])


@lru_cache(maxsize=10_000)
def _content(file: RawFile) -> str:
    """Evaluation sets are small, and one that is only touched or checked out again should rebuild nothing."""
    try:
        with open(file.location, "rb") as stream:
            return checksum(stream)
    except OSError as error:
        raise UserError(f"{file.name}: cannot be read: {error.strerror}") from error
