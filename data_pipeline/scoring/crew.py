"""The threads that put batches through a model: one for each CPU core, or two for each GPU.

On the CPU each core takes a whole batch by itself, on weights that all share. No core waits for another inside a
batch, and no sum is split between cores, so results are the same, bit for bit, for any number of workers.
"""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

import torch

from data_pipeline.execution.ordered import ordered_map
from data_pipeline.scoring.engine import abandoned

_THREADS_PER_GPU = 2
"""One prepares and queues a batch while the other waits for its results."""


class _OnDevice(Protocol):
    device: torch.device


Model = TypeVar("Model", bound=_OnDevice)
Batch = TypeVar("Batch")
Result = TypeVar("Result")


class Crew(Generic[Model]):
    def __init__(self, models: Sequence[Model], cores: int, name: str) -> None:
        """`models` has one copy for each device."""
        self._models, self._on_cpu = list(models), models[0].device.type == "cpu"
        self._threads = cores if self._on_cpu else _THREADS_PER_GPU * len(models)
        self._started = itertools.count()
        self._local = threading.local()
        self._runs: set[threading.Event] = set()
        self._callers_threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._threads, name, self._start_thread)

    def map(self, work: Callable[[Model, Batch], Result], batches: Iterable[Batch]) -> Generator[Result, None, None]:
        """In order, reading a few batches ahead. Closing the generator abandons those in progress."""
        ended = threading.Event()

        def run(batch: Batch) -> Result:
            abandoned.set(ended)
            return work(self._local.model, batch)

        self._runs.add(ended)
        try:
            yield from ordered_map(self._pool, run, batches, ahead=3 * self._threads)
        finally:
            ended.set()
            self._runs.discard(ended)

    def close(self) -> None:
        """Stop any work in progress, and free the models."""
        for run in list(self._runs):
            run.set()
        self._pool.shutdown(cancel_futures=True)
        self._models.clear()
        # A thread's setting also becomes the default of threads that start later.
        torch.set_num_threads(self._callers_threads)
        if not self._on_cpu:
            torch.cuda.empty_cache()

    def _start_thread(self) -> None:
        # PyTorch gives a thread the process's default on first use, which would undo a setting made before it.
        torch.get_num_threads()
        torch.set_num_threads(1)
        model = self._local.model = self._models[next(self._started) % len(self._models)]
        if model.device.type == "cuda":
            torch.cuda.set_device(model.device)
            torch.cuda.synchronize()  # The weights were written on the default stream.
            torch.cuda.set_stream(torch.cuda.Stream())
