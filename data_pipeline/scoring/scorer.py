"""Scores windows of tokens with a causal language model."""

from collections.abc import Generator, Iterable
from typing import Self

import numpy as np
import torch

from data_pipeline.errors import UserError
from data_pipeline.scoring.batches import batched, window_sums
from data_pipeline.scoring.checks import choose_engine
from data_pipeline.scoring.crew import Crew
from data_pipeline.scoring.engine import Engine, require_options
from data_pipeline.scoring.failures import cause, choice_line, gpu_errors, require_known, unusable_gpu
from data_pipeline.scoring.hardware import batch_tokens, bound_kernel_caches, find_devices, torch_threads, usable_cores
from data_pipeline.scoring.loading import default_probe, load_model, quiet, vocabulary_size
from data_pipeline.scoring.windows import Window, context_length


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
    choice: str
    """All three in one line, with the reasons why no faster way was chosen."""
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
        require_options(precision, workers)
        devices = find_devices(device)
        cores = workers or usable_cores()
        bound_kernel_caches(cores)
        self._name, self._window = model, window
        # One thread, as when scoring: otherwise the number of cores could change how a weight is rounded.
        with quiet(), torch_threads(1):
            loaded = load_model(model)
            context = context_length(loaded.config.to_dict())
            if context is not None and window > context:
                raise UserError(f"A window of {window} tokens is longer than the {context} that {model} can read.")
            self._vocabulary = vocabulary_size(loaded)
            probe = default_probe(model, self._vocabulary) if probe is None else np.asarray(probe, dtype=np.int64)
            require_known(probe, self._vocabulary, model)
            with gpu_errors(model):
                first, reasons = choose_engine(loaded, probe, window, precision, devices[0], cores)
                engines = [first, *(Engine(loaded, first.plan, other) for other in devices[1:])]
        self.precision, self.path = first.plan.precision, first.plan.path
        self.device = device if ":" in device else devices[0].type
        self.choice = choice_line(f"on {self.device} in {self.precision}, by the {self.path} path", reasons)
        self.budget = batch_tokens(devices, loaded.config)
        self._crew = Crew(engines, cores, "scoring")

    def score(self, windows: Iterable[Window]) -> Generator[np.ndarray, None, None]:
        """The summed loss of each window, in nats and in order, as one float64 array per batch.

        Windows are read a few batches ahead. Scoring what remains after any yield gives the same batches again.
        """
        return self._crew.map(self._score_batch, batched(windows, self.budget))

    def close(self) -> None:
        """Stop any work in progress, and free the model."""
        self._crew.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score_batch(self, engine: Engine, batch: list[Window]) -> np.ndarray:
        for tokens, scored in batch:
            if not 0 < scored < len(tokens) <= self._window:
                raise ValueError(f"cannot score {scored} of {len(tokens)} tokens in a window of {self._window}")
        require_known(np.concatenate([window.tokens for window in batch]), self._vocabulary, self._name)
        try:
            losses = engine.token_losses(batch).cpu()
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"One window of {self._window} tokens does not fit in the GPU's memory. Choose a smaller window."
            ) from error
        except torch.AcceleratorError as error:
            raise unusable_gpu(cause(error)) from error
        return window_sums(losses.numpy(), batch)
