"""A step of the pipeline, declared once. Dagster's assets, `plan`, the sensor, `clean` and repair all derive from it.

A result is named by the step's version, its key, and the fingerprints of what it needs. If a summary is stored under
that name, the work is done. A summary names, by fingerprint, every file of work that the result consists of: that is
how `clean` knows what to spare, and repair what to check.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa
from msgspec import Struct

from data_pipeline.stages.context import Context
from data_pipeline.stages.provenance import StepState, plain
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest

Summary = TypeVar("Summary", bound=Struct)
"""Each has a `fingerprint`, on which the steps after it depend."""


@dataclass(frozen=True)
class Asset:
    """What Dagster and `plan` show for one step, or for several that belong together."""

    name: str
    description: str
    activity: str = ""
    """The kind of work whose amount and rate it reports."""
    icon: str = ""
    in_report: bool = False
    """`report.html` is written anew after it."""


class Step(Generic[Summary]):
    name: str
    """No two steps of a source have the same."""
    version = 1
    """Raise it when the same inputs would give another result."""
    summary_type: type[Summary]
    asset: Asset | None = None
    """A step without an asset runs as part of the first asset that needs it."""
    is_on = True
    """A step that is off is listed only so that `clean` can ask it for what it once published."""

    def __init__(self, context: Context, *needs: "Step") -> None:
        self.context, self.needs = context, needs

    def key(self) -> dict[str, Any]:
        """The settings that decide its result, nested as in the settings file. Values may be whole sections."""
        return {}

    def inputs(self) -> str | None:
        """A fingerprint of what else decides it, besides the steps that it needs: the state of raw files, say."""
        return None

    def check(self) -> None:
        """Raises now, before any step runs, for a mistake that `run` would meet only after hours."""

    def run(self, name: str) -> Summary:
        """Computes the result and stores its files. Every step in `needs` has been ensured."""
        raise NotImplementedError

    def is_usable(self, summary: Summary) -> bool:
        """Whether a stored result may be taken as it is."""
        return True

    def accept(self, name: str, summary: Summary) -> Summary:
        """Called once in a run, with the new or the stored result: to refuse it, or to show it to the user."""
        return summary

    def explain_inputs(self, before: StepState) -> list[str]:
        """How `inputs` changed."""
        return []

    def notices(self) -> list[str]:
        """Where its result differs from what the user may expect. Needs no result."""
        return []

    def forecast(self) -> object:
        """What `plan` says that running it would do. None leaves it out."""
        return None

    def facts(self, summary: Summary) -> dict[str, Any]:
        """For Dagster's metadata. A `Place` shows as a path, and bytes as a PNG image."""
        return {}

    def ensure(self) -> Summary:
        """Its result, computed if it is not stored, after those of all the steps that it needs."""
        if self.name not in self.context.results:
            name = self.result_name([need.ensure() for need in self.needs])
            if not ((summary := self._load(name)) and self.is_usable(summary)):
                summary = save_manifest(self.context.result(f"{name}.json"), self.run(name))
                pa.default_memory_pool().release_unused()  # The next step's workers need it.
            self.context.results[self.name] = name, self.accept(name, summary)
        return self.context.results[self.name][1]

    def stored(self) -> Summary | None:
        """Its result if there is one already. For a read-only context: it computes nothing."""
        if self.name not in self.context.results:
            needs = [need.stored() for need in self.needs]
            name = self.result_name(needs) if all(needs) else None
            if not (name and (summary := self._load(name))):
                return None
            self.context.results[self.name] = name, summary
        return self.context.results[self.name][1]

    def forget(self) -> tuple[str, Any]:
        """Makes this run look at it anew. Returns the name and summary that it had ensured, if any."""
        return self.context.results.pop(self.name, ("", None))

    def result_name(self, needs: list[Any]) -> str:
        stated = plain(self.key(), defaults=False)
        return fingerprint(self.name, self.version, stated, self.inputs(), [need.fingerprint for need in needs])

    @property
    def label(self) -> str:
        """Tells it from the same step of another source."""
        return f"{self.context.name}: {self.name}" if self.context.borrower else self.name

    def _load(self, name: str) -> Summary | None:
        return load_manifest(self.context.result(f"{name}.json"), self.summary_type)


def with_needs(steps: Iterable[Step], follow: Callable[[Step], bool] = lambda _: True) -> list[Step]:
    """These steps and all that they need, each once and after its own needs. Goes only to needs that pass `follow`."""
    seen: set[tuple[int, str]] = set()

    def visit(step: Step) -> Iterator[Step]:
        if (id(step.context), step.name) not in seen:
            seen.add((id(step.context), step.name))
            for need in filter(follow, step.needs):
                yield from visit(need)
            yield step

    return [visited for step in steps for visited in visit(step)]
