"""One way of running a model on one device: a path and a precision.

On the `packed` path a batch is one row of tokens, and the model gets our attention and layers. On the `single` path
it reads one window at a time with its own. An engine works on a replica, and leaves the model that it was given as it
was. Many threads may use one engine.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.attention import use_packed_attention
from data_pipeline.scoring.batches import Pack, pack
from data_pipeline.scoring.head import LogitRule, ReplayedHead, TiledHead, hidden_states, stop_at_head
from data_pipeline.scoring.layers import swap_layers
from data_pipeline.scoring.loading import replica
from data_pipeline.scoring.windows import Window

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}

Item = TypeVar("Item")

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Once a thread's event is set, its forward pass raises `CancelledError` at the next layer."""


class Plan(NamedTuple):
    path: str
    precision: str
    rule: LogitRule | None
    """None if only the model itself knows what becomes of its head's output."""
    start: int
    """The token that windows usually open with."""


class Engine:
    def __init__(self, model: PreTrainedModel, plan: Plan, device: torch.device) -> None:
        """`model` is in fp32, on the CPU. Only what the plan needs goes to the device."""
        self.plan, self.device = plan, device
        self._dtype = DTYPES[plan.precision]
        self._start_state: Tensor | None = None
        """What the start token hands to the head, in fp32. Attention keeps its keys and values likewise."""
        body = replica(model)
        stop_at_head(body)
        if plan.path == "packed":
            use_packed_attention(body)
            if self._dtype != torch.float32:
                with torch.inference_mode():
                    alone = pack([Window(np.full(2, plan.start), 1)], torch.device("cpu"))
                    self._start_state = _run(body, alone, remember_start=True).to(device)
            swap_layers(body, self._dtype, device, keep=body.get_output_embeddings())
        heed_abandonment(body)
        self._body = replica(body, device)
        self._local = threading.local()
        self._head = (
            ReplayedHead(replica(model, device))
            if plan.rule is None
            else TiledHead(model.get_output_embeddings(), plan.rule, self._dtype, device)
        )

    @torch.inference_mode()
    def token_losses(self, windows: Sequence[Window]) -> Tensor:
        """The loss of every scored token, in order, on the device. A batch that does not fit is split."""
        if self.plan.path == "packed":
            return in_halves(self._packed, windows)
        return in_halves(lambda some: torch.cat([self._single(window) for window in some]), windows)

    @torch.inference_mode()
    def leaks(self, window: Window) -> bool:
        """Whether anything passes between packed windows. NaN is the dye: no weight is small enough to hide it."""

        def dye(_module: nn.Module, _inputs: object, embedded: Tensor) -> None:
            embedded[:, : len(window.tokens) - 1] = torch.nan

        with self._body.get_input_embeddings().register_forward_hook(dye):
            dyed, clean = self._packed([window, window]).isnan().chunk(2)
        return bool(clean.any() or not dyed[1:].all())

    @torch.inference_mode()
    def check_masks(self, length: int) -> None:
        """Raises unless attention follows each layer's mask in windows of this length, not only the probe's."""
        _run(self._body, pack([Window(np.full(2, self.plan.start), 1)], self.device), check_length=length)

    def _packed(self, windows: Sequence[Window]) -> Tensor:
        row = pack(windows, self.device, self.plan.start)
        hidden = _run(self._body, row)
        if self._start_state is not None:
            hidden.index_put_((row.start_rows,), self._start_state.to(hidden.dtype))
        return self._head(hidden[row.scored_rows], row.targets)

    def _single(self, window: Window) -> Tensor:
        # Some models keep state in their modules during a pass, so each thread has modules of its own.
        if not hasattr(self._local, "body"):
            self._local.body = replica(self._body)
        row = pack([window], self.device)
        with torch.autocast(self.device.type, torch.bfloat16) if self._dtype == torch.bfloat16 else nullcontext():
            hidden = hidden_states(self._local.body, input_ids=row.tokens)
        return self._head(hidden[row.scored_rows], row.targets)


def require_options(precision: str, workers: int | None) -> None:
    if precision not in ("auto", *DTYPES):
        raise UserError(f"Unknown precision {precision!r}. Use auto, fp32 or bf16.")
    if workers is not None and workers < 1:
        raise UserError(f"The number of workers must be 1 or more, not {workers}.")


def in_halves(compute: Callable[[Sequence[Item]], Tensor], batch: Sequence[Item]) -> Tensor:
    """`compute(batch)`, or if that runs out of memory, the same of each half, joined."""
    try:
        return compute(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Only here, with the exception gone, is the failed attempt's memory free.
    half = len(batch) // 2
    return torch.cat([in_halves(compute, batch[:half]), in_halves(compute, batch[half:])])


def heed_abandonment(body: nn.Module) -> None:
    for layers in body.modules():
        if isinstance(layers, nn.ModuleList):
            for layer in layers.children():
                layer.register_forward_pre_hook(_stop_if_abandoned)


def _run(body: PreTrainedModel, row: Pack, **options: int) -> Tensor:
    # Given no mask, transformers looks for packed sequences itself, and waits for the device to do so.
    mask = torch.ones_like(row.tokens)
    return hidden_states(
        body, input_ids=row.tokens, position_ids=row.positions, attention_mask=mask, pack=row, **options
    )


def _stop_if_abandoned(*_: object) -> None:
    if (event := abandoned.get()) and event.is_set():
        raise CancelledError
