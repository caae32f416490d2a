"""Maps a function over shards on this machine's cores, or on a Ray cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from data_pipeline.execution.cluster import Cluster, WorkerDied
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.execution.ray_tasks import map_on_ray

Task = TypeVar("Task")
Result = TypeVar("Result")

# Costs are in bytes of text. Opening and writing a shard's files costs about as much as this many:
COST_OF_A_TASK = 200_000
# Small tasks travel together, up to this cost.
COST_OF_A_TRIP = 8_000_000
# Below this, starting the workers takes longer than they save.
WORTH_A_POOL = 200_000_000


@dataclass(frozen=True)
class Workers:
    """Where shards are worked on."""

    count: int | None = None
    """How many at once. Default: as many as there are cores."""
    cluster: Cluster | None = None


def map_shards(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    sizes: Sequence[int],
    workers: Workers,
    *,
    isolated: bool = False,
) -> Iterator[Result]:
    """Yield `function(task)` in the tasks' order. `function` writes its data to the store and returns little.

    `isolated` work never runs in this process, which therefore outlives whatever it does.
    """
    costs = [size + COST_OF_A_TASK for size in sizes]
    run_all, trips = partial(_run_all, function), _trips(tasks, costs)
    if workers.cluster and tasks:
        for results in map_on_ray(run_all, trips, workers.cluster, workers.count):
            yield from results
        return
    is_small = workers.count == 1 or len(tasks) == 1 or sum(costs) < WORTH_A_POOL
    if not tasks or (is_small and not isolated):
        yield from map(function, tasks)
        return
    import loky

    count = min(workers.count or loky.cpu_count(), len(tasks))
    one_thread = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    pool = loky.ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=one_thread)
    try:
        # Results are small, so the workers may run far ahead of one slow task.
        # They are not cancelled one by one, which would break loky's own shutdown.
        for results in ordered_map(pool, run_all, trips, ahead=64 * count, cancel=False):
            yield from results
    except BrokenExecutor:
        raise WorkerDied(
            "A worker process died, most likely killed for lack of memory. Finished work is kept: run again, "
            "if need be with a lower execution.workers."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _trips(tasks: Sequence[Task], costs: list[int]) -> Iterator[Sequence[Task]]:
    start = total = 0
    for stop, cost in enumerate(costs, 1):
        total += cost
        if total >= COST_OF_A_TRIP or stop == len(costs):
            yield tasks[start:stop]
            start, total = stop, 0


def _run_all(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    return [function(task) for task in tasks]


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
