"""Maps a function over items as Ray tasks. Ray runs a task again if its worker or node dies."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from data_pipeline.execution.cluster import Cluster, capacity, connect, from_a_node, on_a_node

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRIES = 5
SECONDS_BETWEEN_LOOKS = 5
SECONDS_TO_DRAIN = 60
# Tasks that are started for each one that can run, so that a slow one holds up no other.
AHEAD = 8


def map_on_ray(
    function: Callable[[Item], Result], items: Iterable[Item], cluster: Cluster, most: int | None
) -> Iterator[Result]:
    """In order, with at most `most` under way."""
    connect(cluster)
    import ray

    remote: Any = ray.remote(num_cpus=cluster.cpus, max_retries=RETRIES, scheduling_strategy="SPREAD")(_run)
    slots, started = capacity("CPU", cluster.cpus), (remote.remote(cluster, function, item) for item in items)
    pending = deque(islice(started, most or AHEAD * slots))
    while pending:
        while not ray.wait([pending[0]], timeout=SECONDS_BETWEEN_LOOKS)[0]:
            capacity("CPU", cluster.cpus)
        try:
            with from_a_node():
                result = ray.get(pending.popleft())
            pending.extend(islice(started, 1))
            yield result
        except (Exception, GeneratorExit):
            # The others are left to finish, because cancelling a task as it ends can crash the driver.
            ray.wait(list(pending), num_returns=len(pending) or 1, timeout=SECONDS_TO_DRAIN)
            raise


def _run(cluster: Cluster, function: Callable[[Item], Result], item: Item) -> Result:
    os.environ["RAYON_NUM_THREADS"] = str(cluster.cpus)
    with on_a_node(cluster):
        return function(item)
