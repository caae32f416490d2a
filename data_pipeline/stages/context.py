"""What a step sees of its run: the settings, and its part of the output folder.

<output>/<owner>/             what a source, the blend or Retro publishes, and `steps.json`: what it was made from
<output>/_work/               intermediate files, named by fingerprint and shared by all sources
<output>/_work/results/       each step's summary, and its columns for a whole source
<output>/_variants/trial/     the publications of a trial that may not replace the real ones
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.execution.cluster import Cluster
from data_pipeline.execution.shards import Workers
from data_pipeline.progress import Meter, track
from data_pipeline.stages.provenance import load_provenance
from data_pipeline.store.marker import MARKER
from data_pipeline.store.output import claim, witness
from data_pipeline.store.place import Place

WORK = "_work"
VARIANTS = "_variants"
TRIAL = f"{VARIANTS}/trial"


@dataclass(eq=False)
class Context:
    """Lives for one run. If `output` is read-only, nothing is changed through it."""

    settings: Pipeline
    name: str
    output: Place
    borrower: "Context | None" = None
    """The source in whose run this one's steps are computed, because it needs their results."""
    meters: dict[str, Meter] = field(default_factory=dict)
    """The work that this run did, by activity."""
    results: dict[str, tuple[str, Any]] = field(default_factory=dict)
    """For each step that this run has ensured, the name of its result and its summary."""
    steps: list[Any] = field(default_factory=list)
    """All that are listed for it, each after those that it needs."""
    checked: set[str] = field(default_factory=set)
    """The labels of the steps whose settings this run has checked."""

    @cached_property
    def root(self) -> Place:
        """Where this run publishes. A trial takes the output folder itself only while that holds nothing but trials."""
        homes = (self.output / name for name in self.output.names()) if self.settings.trials else ()
        return self.output / TRIAL if any(map(_has_a_real_publication, homes)) else self.output

    @property
    def home(self) -> Place:
        return self.root / self.name

    @cached_property
    def work(self) -> Place:
        """An output that is yet to be upgraded keeps it by source, where `inspect` finds a dropped document's text."""
        is_upgraded = self.output.staging or (self.output / MARKER).size()
        return self.output / WORK if is_upgraded else self.output / self.name / "work"

    def result(self, name: str) -> Place:
        return self.work / "results" / name

    def workers(self, *inputs: str) -> Workers:
        """`inputs` are the paths or URLs outside the output that the workers will read."""
        execution = self.settings.execution
        cluster = Cluster(shared=(witness(self.output), *inputs)) if execution.engine == "ray" else None
        return Workers(execution.workers, cluster)

    @contextmanager
    def track(self, activity: str, total: int, unit: str) -> Iterator[Meter]:
        with track(f"{self.name.lstrip('_')}: {activity}", total, unit) as self.meters[activity]:
            yield self.meters[activity]

    def after_twins(self, content: str) -> AbstractContextManager[object]:
        """For work that is dear: a run of another source with the same `content` does it first, or finds it done."""
        return claim(self.settings.output, f"_the same text ({content[:4]})", wait=True)


def _has_a_real_publication(home: Place) -> bool:
    if not (home.is_folder() and (home / "current.json").size()):
        return False
    made = load_provenance(home).values()
    return not (made and all(provenance.trial for provenance in made))
