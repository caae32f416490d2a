"""Runs a classifier on texts laid end to end: its body without padding, then its head in fp32 on one row a text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from data_pipeline.scoring import two_sided
from data_pipeline.scoring.attention import use_packed_attention
from data_pipeline.scoring.batches import end_to_end, sent
from data_pipeline.scoring.bert_layers import swap_bert_layers
from data_pipeline.scoring.engine import DTYPES, heed_abandonment, in_halves
from data_pipeline.scoring.layers import onednn_gains, swap_layers
from data_pipeline.scoring.loading import first_position, replica
from data_pipeline.scoring.padded import Text, Way

POOLINGS = ("first", "last", "mean")


class Head:
    """Whatever a classifier does after its body: its own forward pass, with the body's result handed in."""

    def __init__(self, model: PreTrainedModel, pooling: str, device: torch.device) -> None:
        self._pooling, self._pad = pooling, getattr(model.config.get_text_config(), "pad_token_id", None)
        headless = replica(model)
        setattr(headless, model.base_model_prefix, _NoBody(getattr(headless.base_model, "pooler", None)))
        headless.config.get_text_config().pad_token_id = 0  # Without one, a decoder refuses a batch.
        self._model = replica(headless, device)

    def __call__(self, hidden: Tensor, texts: Sequence[Text]) -> Tensor:
        """The logits, from a row for each token, or from a row for each text that is already pooled."""
        pooled = hidden if len(hidden) == len(texts) else self._pooled(hidden.float(), texts)
        return self._model(inputs_embeds=pooled[:, None].float()).logits

    def _pooled(self, hidden: Tensor, texts: Sequence[Text]) -> Tensor:
        bounds = np.cumsum([0, *(len(text.tokens) for text in texts)])
        if self._pooling == "mean":
            return torch.stack([hidden[start:stop].mean(0) for start, stop in pairwise(bounds)])
        rows = bounds[:-1]
        if self._pooling == "last":
            # A decoder passes over its padding token even where the text ends with it.
            rows = rows + [np.flatnonzero(text.tokens != self._pad).max(initial=0) for text in texts]
        return hidden[sent(rows, hidden.device)]


class _BodyOutput(tuple):
    """Heads read it by position or by name. What they only pass on, such as a cache, is None."""

    def __getattr__(self, name: str) -> Tensor | None:
        return {"last_hidden_state": self[0], "pooler_output": self[1]}.get(name)


class _NoBody(nn.Module):
    def __init__(self, pooler: nn.Module | None) -> None:
        super().__init__()
        self.pooler = pooler

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> _BodyOutput:
        return _BodyOutput((inputs_embeds, self.pooler and self.pooler(inputs_embeds)))


class PackedClassifier:
    """Many threads may use it."""

    def __init__(self, model: PreTrainedModel, way: Way, device: torch.device, pooling: str) -> None:
        self.way, self.device = way, device
        body: Any = replica(model.base_model)
        dtype = DTYPES[way.precision]
        if pooling == "last":
            use_packed_attention(body)
        else:
            use_packed_attention(body, two_sided.attend)
        if hasattr(body, "pooler"):
            body.pooler = None  # The head has it.
        if not (pooling == "first" and swap_bert_layers(body, dtype, device)):
            swap_layers(body, dtype, device, keep=body, onednn=onednn_gains(dtype))
        heed_abandonment(body)
        self._body, self._head = replica(body, device), Head(model, pooling, device)
        self._first_position = first_position(model)

    @torch.inference_mode()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        """(texts, labels), in fp32, on the device. A batch that does not fit is split."""
        return in_halves(self._logits, texts)

    @torch.inference_mode()
    def require_apart(self, text: Text, window: int) -> None:
        """Raises if attention would not follow a layer's mask in a whole window, or if texts see each other."""
        short = text._replace(tokens=text.tokens[:4])

        def dye(_module: nn.Module, _inputs: object, embedded: Tensor) -> None:
            """No weight is small enough to hide a NaN."""
            embedded[:, len(short.tokens) : 2 * len(short.tokens)] = torch.nan

        with self._body.get_input_embeddings().register_forward_hook(dye):
            dyed = self._logits([short] * 3, check_length=window).isnan().any(1)
        if dyed.tolist() != [False, True, False]:
            raise NotImplementedError("packed texts see each other")

    def _logits(self, texts: Sequence[Text], **options: int) -> Tensor:
        row = end_to_end([text.tokens for text in texts], self.device)
        hidden = self._body(
            input_ids=row.tokens,
            position_ids=row.positions + self._first_position,
            # Given no mask, transformers looks for packed sequences itself, and waits for the device to do so.
            attention_mask=torch.ones_like(row.tokens),
            use_cache=False,
            pack=row,
            **options,
        )
        return self._head(hidden.last_hidden_state[0], texts)
