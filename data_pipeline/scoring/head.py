"""From hidden states to each token's loss, without ever holding a window's logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from data_pipeline.scoring.layers import EXP, SIGMOID, Projection, has_onednn
from data_pipeline.scoring.loading import replica

_REPLAYED_ROWS = 128
_CPU_TILE = 512
"""Rows of the vocabulary at a time. A batch's logits for so many stay in cache."""
_CUDA_TILE = 4096
_EXTRA = 8
"""Columns added to the head's weight: four of zeros for alignment, two for the bias and two for the shift."""
_DEPTH = 56
"""How far below zero the target's logit is put. Logits from 31 below it to 44 above it are then summed exactly."""


class _ReachedHead(Exception):
    """Ends a forward pass, and carries the head's input out of it."""


def stop_at_head(model: PreTrainedModel) -> None:
    """Prepare a replica for `hidden_states`."""

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _ReachedHead(inputs[0])

    head = model.get_output_embeddings()
    head.register_forward_pre_hook(stop)
    # The head never runs, so its weight need not stay in memory; some models look at its type.
    head.weight = nn.Parameter(torch.empty(0), requires_grad=False)


def hidden_states(model: PreTrainedModel, **inputs: Any) -> Tensor:
    """What the model would hand to its head, whatever it does on the way there, as (rows, width)."""
    try:
        model(**inputs, use_cache=False)
    except _ReachedHead as reached:
        return reached.args[0].flatten(0, -2)
    raise NotImplementedError("the model does not call its output embeddings")


class ReplayedHead:
    """The model's own head and whatever follows it, on a few rows at a time."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model

    def __call__(self, hidden: Tensor, targets: Tensor) -> Tensor:
        model = replica(self._model)
        losses = []
        for rows, wanted in zip(hidden.split(_REPLAYED_ROWS), targets.split(_REPLAYED_ROWS), strict=True):
            # A pass over one token, in which the head is handed our rows instead.
            with model.get_output_embeddings().register_forward_pre_hook(lambda *_, rows=rows: rows[None].float()):
                logits = model(input_ids=targets.new_zeros(1, 1), use_cache=False).logits[0]
            losses.append(nn.functional.cross_entropy(logits.float(), wanted, reduction="none"))
        return torch.cat(losses)


@dataclass(frozen=True)
class LogitRule:
    """What a model does to its head's output: `cap * tanh(scale * x / cap)`, or `scale * x` without a cap."""

    scale: float
    cap: float | None


def find_logit_rule(model: PreTrainedModel) -> LogitRule | None:
    """Replace the head's output by known values and see what comes out. None if no rule describes it."""
    head = model.get_output_embeddings()
    if type(head) is not nn.Linear:
        return None
    ramp = torch.linspace(-60, 60, head.out_features)
    injected = torch.stack([torch.full_like(ramp, 2.0**-10), torch.full_like(ramp, 2.0**30), ramp])
    with head.register_forward_hook(lambda *_: injected[None].clone()):
        logits = model(input_ids=torch.zeros(1, 3, dtype=torch.long), use_cache=False).logits[0]
    if logits.shape != injected.shape:
        return None
    scale, top = logits[0, 0].item() * 2**10, logits[1, 0].item()
    cap = top if top < scale * 2**29 else None
    expected = injected * scale if cap is None else torch.tanh(injected * scale / cap) * cap
    return LogitRule(scale, cap) if torch.allclose(logits, expected, rtol=1e-4, atol=1e-6) else None


class TiledHead:
    """Multiplies by a slice of the vocabulary at a time, and folds each slice into the softmax's denominator.

    The weight gains columns, so that the product itself adds the bias and subtracts a shift chosen for each row.
    Logits are thus small where they matter by the time they are rounded to bf16.
    """

    def __init__(self, head: nn.Linear, rule: LogitRule, dtype: torch.dtype, device: torch.device) -> None:
        weight, bias = head.weight, head.bias
        self._cap, self._dtype = rule.cap, dtype
        # Far below zero the sigmoid is the exponential, and oneDNN applies it before it rounds.
        self._exp, self._depth = (SIGMOID, _DEPTH) if has_onednn(device, dtype) else (EXP, 0)
        # Taking the mean row from all rows changes no probability, unless logits are capped, and keeps logits small.
        centre = weight.mean(0) if rule.cap is None else 0
        tile = _CUDA_TILE if device.type == "cuda" else _CPU_TILE
        matrix = weight.new_zeros(len(weight), weight.shape[1] + _EXTRA, dtype=dtype)
        for rows, source in zip(matrix.split(tile), weight.split(tile), strict=True):
            rows[:, :-_EXTRA] = (source - centre).mul_(rule.scale)
        if bias is not None:
            matrix[:, -4:-2] = _split(bias * rule.scale, dtype)
        matrix[:, -2:] = 1
        self._weight = matrix.to(device)
        self._tiles = [Projection(rows, None, dtype, device) for rows in self._weight.split(tile)]

    def __call__(self, hidden: Tensor, targets: Tensor) -> Tensor:
        hidden = functional.pad(hidden.to(self._dtype), (0, _EXTRA))
        hidden[:, -4:-2] = 1
        wanted = (hidden.float() * self._weight[targets].float()).sum(-1)
        if self._cap is not None:
            return self._losses(hidden, wanted)
        # With every logit measured from the target's, the terms add up to exp(loss - depth): no pass for the maximum
        # is needed.
        hidden[:, -2:] = _split(-wanted - self._depth, self._dtype)
        sums = [tile.activated(hidden, self._exp).sum(-1) for tile in self._tiles]
        losses = torch.stack(sums, -1).sum(-1, dtype=torch.float32).log_().add_(self._depth)
        return self._mended(losses, hidden, wanted)

    def _mended(self, losses: Tensor, hidden: Tensor, wanted: Tensor) -> Tensor:
        """Computes anew the rare losses that are too large for that. Only here does a batch wait for its device."""
        if (saturated := losses > _DEPTH - 12).any():
            losses[saturated] = self._losses(hidden[saturated], wanted[saturated])
        return losses

    def _losses(self, hidden: Tensor, wanted: Tensor) -> Tensor:
        """The log-sum-exp as usual, for any logits."""
        if self._cap is None:
            hidden[:, -2:] = _split(-wanted, self._dtype)
            return torch.stack([_logsumexp(tile(hidden).float()) for tile in self._tiles], -1).logsumexp(-1)
        totals = [_logsumexp(_capped(tile(hidden).float(), self._cap)) for tile in self._tiles]
        return torch.stack(totals, -1).logsumexp(-1) - _capped(wanted, self._cap)


def _capped(logits: Tensor, cap: float) -> Tensor:
    return logits.div_(cap).tanh_().mul_(cap)


def _logsumexp(logits: Tensor) -> Tensor:
    """`torch.logsumexp` makes four passes over memory; `log_softmax` is one kernel."""
    return logits[:, 0] - logits.log_softmax(-1)[:, 0]


def _split(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Two columns in `dtype` that add up to `values`, with twice the digits of one."""
    high = values.to(dtype)
    return torch.stack([high, (values - high).to(dtype)], -1)
