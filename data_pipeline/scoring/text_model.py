"""What a classifier and Retro's embedder share: the devices, the check at load, and the threads.

Nothing is timed: the first way that agrees with the model's own fp32 forward pass is used.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from data_pipeline.scoring.crew import Crew
from data_pipeline.scoring.engine import require_options
from data_pipeline.scoring.failures import cause, choice_line, gpu_errors, no_way, not_used
from data_pipeline.scoring.hardware import (
    batch_tokens,
    bound_kernel_caches,
    find_devices,
    hardware_reasons,
    has_native_bf16,
    usable_cores,
)
from data_pipeline.scoring.padded import Way

log = logging.getLogger(__name__)


class _Runner(Protocol):
    way: Way
    device: torch.device


Runner = TypeVar("Runner", bound=_Runner)


class TextModel(ExitStack, Generic[Runner]):
    """A loaded and checked model of whole texts. Use it as a context manager."""

    precision: str
    """What was chosen: fp32 or bf16."""
    device: str
    """cpu, cuda or cuda:N."""
    choice: str
    """The device and the way in one line, with the reasons why no faster way was chosen."""

    def __init__(self, folder: Path, device: str, precision: str, workers: int | None) -> None:
        super().__init__()
        require_options(precision, workers)
        self._name, self._devices, self._cores = folder, find_devices(device), workers or usable_cores()
        bound_kernel_caches(self._cores)
        self.device = device if ":" in device else self._devices[0].type
        self._precisions = [precision]
        if precision == "auto":
            self._precisions = ["bf16", "fp32"] if has_native_bf16(self._devices[0]) else ["fp32"]
        self._reasons = hardware_reasons(self._devices[0], "bf16" in self._precisions, precision)

    def _start(
        self,
        model: PreTrainedModel,
        ways: Iterable[Way],
        build: Callable[[Way, torch.device], Runner],
        fault: Callable[[Runner], str | None],
        reasons: Sequence[str] = (),
    ) -> None:
        """Takes the first way without a `fault`. `reasons` say why `ways` lacks faster ones."""
        with gpu_errors(self._name):
            first, failures = self._choose(ways, build, fault)
            runners = [first, *(build(first.way, other) for other in self._devices[1:])]
        self._way, self.precision = first.way, first.way.precision
        self.choice = choice_line(f"on {self.device} in {first.way.name}", [*self._reasons, *reasons, *failures])
        self._budget = batch_tokens(self._devices, model.config)
        # Not cuDNN's attention, which makes a plan for each new shape of batch.
        self.enter_context(sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
        self._crew = Crew(runners, self._cores, type(self).__name__.lower())
        self.callback(self._crew.close)

    def _choose(
        self, ways: Iterable[Way], build: Callable[[Way, torch.device], Runner], fault: Callable[[Runner], str | None]
    ) -> tuple[Runner, list[str]]:
        failures, ran = {}, False
        for way in ways:
            runner = None  # Frees the last one's memory.
            try:
                found = fault(runner := build(way, self._devices[0]))
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Any architecture may be here, and each fails in its own way.
                log.debug("%s does not run: %r", way, error)
                failures[way.name] = cause(error)
                continue
            if found is None:
                return runner, not_used(failures)
            failures[way.name], ran = found, True
        raise no_way(str(self._name), self._devices[0], not_used(failures), ran)
