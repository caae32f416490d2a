"""What a source of either kind has: its part of the output folder, and a tally of this run's work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.execution.cluster import Cluster
from data_pipeline.execution.shards import Workers
from data_pipeline.formats.published import DATASET_MANIFEST, Published
from data_pipeline.progress import Meter, track
from data_pipeline.store.output import witness
from data_pipeline.store.place import Place


@dataclass
class SourceHome:
    """Lives for one run. With a read-only `root`, it changes nothing."""

    settings: Pipeline
    name: str
    root: Place
    meters: dict[str, Meter] = field(default_factory=dict)
    """The work that this run did, by activity."""

    @property
    def home(self) -> Place:
        return self.root / self.name

    @property
    def work(self) -> Place:
        return self.home / "work"

    def withdraw(self, dataset: Published) -> None:
        """Marks a published dataset that failed a check, so that no new blend takes it and the next run rebuilds it."""
        (self.root / dataset.folder / DATASET_MANIFEST).remove()

    @contextmanager
    def track(self, activity: str, total: int, unit: str) -> Iterator[Meter]:
        with track(f"{self.name}: {activity}", total, unit) as self.meters[activity]:
            yield self.meters[activity]


def workers_for(settings: Pipeline, root: Place, *inputs: str) -> Workers:
    """`root` is the claimed output. `inputs` are the paths or URLs outside it that the workers will read."""
    on_ray = settings.execution.engine == "ray"
    return Workers(settings.execution.workers, Cluster(shared=(witness(root), *inputs)) if on_ray else None)
