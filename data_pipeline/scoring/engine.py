"""One way of running a model: a path and a precision."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from data_pipeline.scoring.attention import use_packed_attention
from data_pipeline.scoring.batches import pack
from data_pipeline.scoring.head import LogitRule, ReplayedHead, TiledHead, hidden_states, stop_at_head
from data_pipeline.scoring.layers import cast, swap_layers
from data_pipeline.scoring.loading import replica
from data_pipeline.scoring.windows import Window

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Engine:
    def __init__(self, model: PreTrainedModel, path: str, precision: str, rule: LogitRule | None) -> None:
        self.path, self.precision, self.device = path, precision, model.device
        dtype = DTYPES[precision]
        self._head = ReplayedHead(model) if rule is None else TiledHead(model.get_output_embeddings(), rule, dtype)
        self._body = replica(model)
        self._threads = threading.local()
        head = self._body.get_output_embeddings()
        stop_at_head(self._body)
        if path == "packed":
            use_packed_attention(self._body)
            swap_layers(self._body, dtype, head)
        cast(self._body, dtype, head)

    @torch.inference_mode()
    def token_losses(self, windows: Sequence[Window]) -> Tensor:
        """The loss of every scored token, in order, on the device."""
        if self.path == "packed":
            row = pack(windows, self.device, 16)
            hidden = hidden_states(self._body, input_ids=row.tokens, position_ids=row.positions, pack=row)
            return self._head(hidden[row.scored_rows], row.targets)
        if not hasattr(self._threads, "body"):
            self._threads.body = replica(self._body)
        losses = []
        for window in windows:
            row = pack([window], self.device)
            hidden = hidden_states(self._threads.body, input_ids=row.tokens)
            losses.append(self._head(hidden[row.scored_rows], row.targets))
        return torch.cat(losses)
