"""Ray actors that each load a model once, behind the standard executor interface.

Each actor has threads here that take jobs from one queue. An actor that is still loading thus delays nobody, and the
jobs of one that dies go back to the queue.
"""

import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import AbstractContextManager
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from data_pipeline.errors import UserError
from data_pipeline.execution.cluster import (
    Cluster,
    capacity,
    from_a_node,
    gpu_assigned,
    live_nodes,
    on_a_node,
    uses_gpus,
)

log = logging.getLogger(__name__)

# One job reads its input while another runs.
JOBS_PER_ACTOR = 2


class _Holder:
    def load(self, cluster: Cluster, load: Callable[[], AbstractContextManager[Any]], on_gpu: bool) -> None:
        gpu_assigned.set(on_gpu)
        with on_a_node(cluster):
            self._cluster, self._context = cluster, load()
            self._model = self._context.__enter__()  # It is freed with its process.

    def run(self, function: Callable[[Any, Any], Any], task: Any) -> Any:
        with on_a_node(self._cluster):
            return function(self._model, task)


class Actors(Executor):
    """One for each GPU of the cluster or, on the CPU, for each node. `submit(f, task)` runs `f(model, task)`."""

    def __init__(self, load: Callable[[], AbstractContextManager[Any]], cluster: Cluster, device: str) -> None:
        nodes, on_gpus = live_nodes(), uses_gpus(device)
        capacity("GPU" if on_gpus else "CPU", 1)
        holder: Any = ray.remote(_Holder)
        self._actors = [
            holder.options(
                num_gpus=int(on_gpus),
                num_cpus=0 if on_gpus else resources["CPU"],
                max_concurrency=JOBS_PER_ACTOR,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            ).remote()
            for node, resources in nodes.items()
            for _ in range(int(resources.get("GPU", 0)) if on_gpus else "CPU" in resources)
        ]
        self.slots = self._serving = JOBS_PER_ACTOR * len(self._actors)
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Any] | None] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._failure: BaseException | None = None
        self._lock = threading.RLock()
        for actor in self._actors:
            loaded = actor.load.remote(cluster, load, on_gpus)
            for _ in range(JOBS_PER_ACTOR):
                threading.Thread(target=self._serve, args=(actor, loaded), daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._failure:
                raise self._failure
            self._unfinished.add(future)
        self._jobs.put((future, (function, *arguments)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._fail(CancelledError())
        for _ in range(self.slots):
            self._jobs.put(None)
        for actor in self._actors:
            ray.kill(actor)

    def _serve(self, actor: Any, loaded: Any) -> None:
        job = None
        try:
            with from_a_node():
                ray.get(loaded)
                while (job := self._jobs.get()) and not self._failure:
                    future, arguments = job
                    result = ray.get(actor.run.remote(*arguments))
                    with self._lock:
                        if future in self._unfinished:
                            self._unfinished.remove(future)
                            future.set_result(result)
        except (RayActorError, ActorUnschedulableError):
            if job:
                self._jobs.put(job)
            self._lose_one()
        except Exception as error:
            self._fail(error)

    def _lose_one(self) -> None:
        with self._lock:
            self._serving -= 1
            if not self._serving:
                self._fail(UserError("Every Ray actor died, with its node or out of memory. Finished work is kept."))
            elif not self._failure and self._serving % JOBS_PER_ACTOR == 0:
                log.warning("A Ray actor died; its work goes to the %d others", self._serving // JOBS_PER_ACTOR)

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            self._failure = self._failure or error
            while self._unfinished:
                self._unfinished.pop().set_exception(self._failure)
