"""Runs a model that reads whole texts, such as an encoder or a classifier, on padded batches with its own attention."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from data_pipeline.scoring.batches import batched, sent
from data_pipeline.scoring.engine import DTYPES, heed_abandonment
from data_pipeline.scoring.layers import onednn_gains, swap_layers
from data_pipeline.scoring.loading import replica

_CLASSES_PER_DOUBLING = 4
"""Only texts of one class of length share a batch, so none is padded by more than a fifth."""


class Text(NamedTuple):
    row: int
    tokens: np.ndarray
    """In the model's own ids, with its special tokens."""
    types: np.ndarray | None = None
    """Each token's type, where not all are 0."""


class Way(NamedTuple):
    precision: str
    swapped: bool
    """Whether the layers are replaced by faster ones."""
    path: str = "padded"
    """packed, padded or single."""
    rechecked: bool = False
    """Whether a text whose output bf16 could move too far is read again in fp32."""

    @property
    def name(self) -> str:
        layers = f"{'fused' if self.swapped else 'its own'} layers"
        how = {"packed": "packed texts", "padded": layers, "single": f"{layers} on single texts"}[self.path]
        return f"{self.precision}{', or fp32 where unsure,' if self.rechecked else ''} with {how}"


def by_length(texts: Iterable[Text], budget: int) -> Iterator[list[Text]]:
    """Batches of at most `budget` tokens that need next to no padding."""
    ordered = sorted(texts, key=lambda text: len(text.tokens))
    for _, alike in groupby(ordered, lambda text: int(_CLASSES_PER_DOUBLING * math.log2(len(text.tokens)))):
        yield from batched(alike, budget)


class PaddedModel:
    """One way of running a model on one device. Many threads may use it."""

    def __init__(self, model: PreTrainedModel, way: Way, device: torch.device, exact: Sequence[str] = ()) -> None:
        """`exact` names the model's children that stay in fp32."""
        self.way, self.device = way, device
        self._pad = getattr(model.config.get_text_config(), "pad_token_id", None) or 0
        body = replica(model)
        kept = {name: body.get_submodule(name) for name in exact}
        for name in kept:
            delattr(body, name)
        if way.swapped:
            dtype = DTYPES[way.precision]
            swap_layers(body, dtype, device, keep=body, onednn=onednn_gains(dtype))
        for name, child in kept.items():
            setattr(body, name, _InFp32(child) if way.precision == "bf16" else child)
        heed_abandonment(body)
        self._body, self._local = replica(body, device), threading.local()

    def run(self, texts: Sequence[Text], **options: Any) -> tuple[Any, Tensor]:
        """The model's output, and the mask of real tokens."""
        # Some models keep state in their modules during a pass, so each thread has modules of its own.
        if not hasattr(self._local, "body"):
            self._local.body = replica(self._body)
        lengths = np.array([len(text.tokens) for text in texts])
        real = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: list[np.ndarray], filler: int) -> Tensor:
            table = np.full(real.shape, filler)
            table[real] = np.concatenate(rows)
            return sent(table, self.device)

        ids, mask = padded([text.tokens for text in texts], self._pad), sent(real.astype(np.int64), self.device)
        if types := [text.types for text in texts if text.types is not None]:
            options["token_type_ids"] = padded(types, 0)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.way.precision == "bf16"):
            return self._local.body(input_ids=ids, attention_mask=mask, **options), mask


class _InFp32(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, *others: Any, **options: Any) -> Any:
        with torch.autocast(x.device.type, enabled=False):
            return self.inner(x.float(), *others, **options)
