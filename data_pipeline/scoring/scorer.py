"""Scores windows of tokens with a causal language model.

On the CPU each core scores a whole batch by itself, on weights that all share. No core waits for another inside a
batch, and no sum is split between cores, so losses are the same, bit for bit, for any number of workers.
"""

import itertools
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import torch

from data_pipeline.errors import UserError
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.scoring.batches import batched, window_sums
from data_pipeline.scoring.checks import choose_engine
from data_pipeline.scoring.engine import DTYPES, Engine, abandoned
from data_pipeline.scoring.hardware import batch_tokens, find_devices, torch_threads, usable_cores
from data_pipeline.scoring.loading import default_probe, load_model, quiet, vocabulary_size
from data_pipeline.scoring.windows import Window, context_length

_THREADS_PER_GPU = 2
"""One prepares and queues a batch while the other waits for its results."""


class Scorer:
    """A loaded and checked model. Use it as a context manager.

    `model` is a folder or a hub name. `window` is the most tokens that a window will hold. `device` is auto, cpu,
    cuda (every visible GPU) or cuda:N. `precision` is auto, fp32 or bf16. `workers` is the number of CPU cores to
    use, by default all. `probe` is a start token, then the ids of `probe.PROBE_TEXT`; by default they come from the
    model's own tokenizer.
    """

    precision: str
    """What was chosen: fp32 or bf16."""
    path: str
    """What was chosen: packed or single."""
    device: str
    """cpu, cuda or cuda:N."""
    budget: int
    """The most tokens in a batch of several windows."""

    def __init__(
        self,
        model: str,
        *,
        window: int,
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
        probe: np.ndarray | None = None,
    ) -> None:
        if precision not in ("auto", *DTYPES):
            raise UserError(f"Unknown precision {precision!r}. Use auto, fp32 or bf16.")
        if workers is not None and workers < 1:
            raise UserError(f"The number of workers must be 1 or more, not {workers}.")
        devices = find_devices(device)
        cores = workers or usable_cores()
        self._name, self._window = model, window
        # One thread, as when scoring: otherwise the number of cores could change how a weight is rounded.
        with quiet(), torch_threads(1):
            loaded = load_model(model)
            context = context_length(loaded.config.to_dict())
            if context is not None and window > context:
                raise UserError(f"A window of {window} tokens is longer than the {context} that {model} can read.")
            self._vocabulary = vocabulary_size(loaded)
            probe = default_probe(model, self._vocabulary) if probe is None else np.asarray(probe, dtype=np.int64)
            self._require_known(probe)
            try:
                first = choose_engine(loaded, probe, window, precision, devices[0], cores)
                self._engines = [first, *(Engine(loaded, first.plan, other) for other in devices[1:])]
            except torch.OutOfMemoryError as error:
                raise UserError(f"The model {model} does not fit in the GPU's memory. Choose a smaller one.") from error
        self.precision, self.path = first.plan.precision, first.plan.path
        self.device = device if ":" in device else devices[0].type
        self.budget = batch_tokens(devices, loaded.config)
        self._threads = cores if self.device == "cpu" else _THREADS_PER_GPU * len(devices)
        self._started = itertools.count()
        self._local = threading.local()
        self._runs: set[threading.Event] = set()
        self._callers_threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._threads, "scoring", self._start_thread)

    def score(self, windows: Iterable[Window]) -> Generator[np.ndarray, None, None]:
        """The summed loss of each window, in nats and in order, as one float64 array per batch.

        Windows are read a few batches ahead. Scoring what remains after any yield gives the same batches again.
        """
        ended = threading.Event()
        self._runs.add(ended)
        try:
            yield from ordered_map(
                self._pool,
                lambda batch: self._score_batch(batch, ended),
                batched(windows, self.budget),
                ahead=3 * self._threads,
            )
        finally:
            ended.set()
            self._runs.discard(ended)

    def close(self) -> None:
        """Stop any work in progress, and free the model."""
        for run in list(self._runs):
            run.set()
        self._pool.shutdown(cancel_futures=True)
        self._engines.clear()
        # A thread's setting also becomes the default of threads that start later.
        torch.set_num_threads(self._callers_threads)
        if self.device != "cpu":
            torch.cuda.empty_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_thread(self) -> None:
        # PyTorch gives a thread the process's default on first use, which would undo a setting made before it.
        torch.get_num_threads()
        torch.set_num_threads(1)
        engine = self._local.engine = self._engines[next(self._started) % len(self._engines)]
        if engine.device.type == "cuda":
            torch.cuda.set_device(engine.device)
            torch.cuda.synchronize()  # The weights were written on the default stream.
            torch.cuda.set_stream(torch.cuda.Stream())

    def _score_batch(self, batch: list[Window], ended: threading.Event) -> np.ndarray:
        for tokens, scored in batch:
            if not 0 < scored < len(tokens) <= self._window:
                raise ValueError(f"cannot score {scored} of {len(tokens)} tokens in a window of {self._window}")
        self._require_known(np.concatenate([window.tokens for window in batch]))
        abandoned.set(ended)
        try:
            losses = self._local.engine.token_losses(batch)
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"One window of {self._window} tokens does not fit in the GPU's memory. Choose a smaller window."
            ) from error
        return window_sums(losses.cpu().numpy(), batch)

    def _require_known(self, tokens: np.ndarray) -> None:
        unknown = tokens[(tokens < 0) | (tokens >= self._vocabulary)]
        if len(unknown):
            raise UserError(
                f"The token id {unknown[0]} is beyond the {self._vocabulary} that the model {self._name} has "
                "embeddings for. Its tokenizer does not match its weights."
            )
