"""Maps a function over tasks that need a loaded model: in this process, or on Ray actors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from data_pipeline.execution.cluster import connect
from data_pipeline.execution.devices import taking_turns
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.execution.shards import Workers

Model = TypeVar("Model")
Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ModelPool(Generic[Model]):
    model: Model | None
    """None if it is on the cluster."""
    _actors: Any = None

    def map(self, function: Callable[[Model, Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield `function(model, task)` in the tasks' order. An actor may run two tasks at once, on two threads."""
        if self.model is not None:
            return (function(self.model, task) for task in tasks)
        return ordered_map(self._actors, function, tasks, ahead=2 * self._actors.slots, cancel=False)  # type: ignore[arg-type]


@contextmanager
def open_pool(
    load: Callable[[], AbstractContextManager[Model]], workers: Workers, *, device: str
) -> Iterator[ModelPool[Model]]:
    """`load` is picklable. An actor sees only its own GPU. In this process, it first waits until the device is free."""
    if not workers.cluster:
        with taking_turns(device, workers.count), load() as model:
            yield ModelPool(model)
        return
    connect(workers.cluster)
    from data_pipeline.execution.ray_actors import Actors

    with Actors(load, workers.cluster, device) as actors:
        yield ModelPool(None, actors)
