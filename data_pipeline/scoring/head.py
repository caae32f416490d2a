"""From hidden states to each token's loss, without ever holding a window's logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from data_pipeline.scoring.layers import Projection
from data_pipeline.scoring.loading import replica

_REPLAYED_ROWS = 128


class _ReachedHead(Exception):
    """Ends a forward pass, and carries the head's input out of it."""


def stop_at_head(model: PreTrainedModel) -> None:
    """Prepare a replica for `hidden_states`."""

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _ReachedHead(inputs[0])

    model.get_output_embeddings().register_forward_pre_hook(stop)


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
    device = head.weight.device
    ramp = torch.linspace(-60, 60, head.out_features, device=device)
    given = torch.stack([torch.full_like(ramp, 2.0**-10), torch.full_like(ramp, 2.0**30), ramp])
    with head.register_forward_hook(lambda *_: given[None].clone()):
        logits = model(input_ids=torch.zeros(1, 3, dtype=torch.long, device=device), use_cache=False).logits[0]
    if logits.shape != given.shape:
        return None
    scale, top = logits[0, 0].item() * 2**10, logits[1, 0].item()
    cap = top if top < scale * 2**29 else None
    expected = given * scale if cap is None else torch.tanh(given * scale / cap) * cap
    return LogitRule(scale, cap) if torch.allclose(logits, expected, rtol=1e-4, atol=1e-6) else None


class TiledHead:
    """Multiplies by a slice of the vocabulary at a time, and folds each slice into a log-sum-exp."""

    def __init__(self, head: nn.Linear, rule: LogitRule, dtype: torch.dtype) -> None:
        self._weight, self._bias, self._rule, self._dtype = head.weight, head.bias, rule, dtype
        self._centre = head.weight.mean(0) * (rule.cap is None)
        width = 8192 if head.weight.is_cuda else 512
        self._tiles = [
            Projection(
                (head.weight[at : at + width] - self._centre) * rule.scale,
                None if head.bias is None else head.bias[at : at + width] * rule.scale,
                dtype,
            )
            for at in range(0, head.out_features, width)
        ]

    def __call__(self, hidden: Tensor, targets: Tensor) -> Tensor:
        wanted = (hidden.float() * (self._weight[targets] - self._centre)).sum(-1)
        if self._bias is not None:
            wanted += self._bias[targets]
        hidden = hidden.to(self._dtype)
        totals = [self._capped(tile(hidden).float()).logsumexp(-1) for tile in self._tiles]
        return torch.stack(totals).logsumexp(0) - self._capped(wanted * self._rule.scale)

    def _capped(self, logits: Tensor) -> Tensor:
        cap = self._rule.cap
        return logits if cap is None else logits.div_(cap).tanh_().mul_(cap)
