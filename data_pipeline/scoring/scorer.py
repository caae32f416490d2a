"""Scores windows with a causal language model."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import torch

from data_pipeline.errors import UserError
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.scoring.batches import batched, window_sums
from data_pipeline.scoring.checks import choose_engine
from data_pipeline.scoring.loading import load_model, quiet
from data_pipeline.scoring.windows import Window


class Scorer:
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
        if device not in ("auto", "cpu"):
            raise UserError(f"The device {device} is not available. Use auto or cpu.")
        self._workers = workers or len(os.sched_getaffinity(0))
        native = torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu.get_capabilities().get("avx512_bf16")
        precisions = [precision] if precision != "auto" else ["bf16", "fp32"] if native else ["fp32"]
        with quiet():
            loaded = load_model(model)
            self._vocabulary = loaded.get_input_embeddings().weight.shape[0]
            if probe is None:
                probe = np.random.default_rng(0).integers(min(self._vocabulary, 2000), size=129)
            self._engine = choose_engine(loaded, np.asarray(probe, dtype=np.int64), window, precisions)
        self.precision, self.path, self.device = self._engine.precision, self._engine.path, "cpu"
        self._threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._workers, initializer=torch.set_num_threads, initargs=(1,))

    def score(self, windows: Iterable[Window]) -> Iterator[np.ndarray]:
        """The summed loss, in nats, of each window, in order, as one array per batch."""
        yield from ordered_map(self._pool, self._score_batch, batched(windows, 1024), ahead=2 * self._workers)

    def _score_batch(self, batch: list[Window]) -> np.ndarray:
        if (largest := max(window.tokens.max() for window in batch)) >= self._vocabulary:
            raise UserError(f"The token id {largest} is beyond the model's {self._vocabulary} embeddings.")
        return window_sums(self._engine.token_losses(batch).numpy(), batch)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
