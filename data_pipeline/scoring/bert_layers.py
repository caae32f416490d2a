"""A faster stand-in for the layer of BERT and its kin, on texts laid end to end.

Their MLP is spread over two modules, where `swap_layers` cannot fuse it. And where the head reads only a text's first
token, the last layer needs no more of the other tokens than their keys and values.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from data_pipeline.scoring.attention import Mask
from data_pipeline.scoring.batches import Row
from data_pipeline.scoring.layers import Projection, as_activation, onednn_gains
from data_pipeline.scoring.two_sided import attend

_BERT = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "first_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "activation": "intermediate.intermediate_act_fn",
    "down": "output.dense",
    "second_norm": "output.LayerNorm",
}
_DISTILBERT = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "mix": "attention.out_lin",
    "first_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "activation": "ffn.activation",
    "down": "ffn.lin2",
    "second_norm": "output_layer_norm",
}


class _Layer(nn.Module):
    def __init__(self, parts: dict[str, Any], heads: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix, self.up, self.down = (
            Projection(parts[name].weight, parts[name].bias, dtype, device, onednn_gains(dtype))
            for name in ("query", "key", "value", "mix", "up", "down")
        )
        self.first_norm, self.second_norm = parts["first_norm"], parts["second_norm"]
        self.activation, self.heads, self.only_first = parts["activation"], heads, False

    def forward(self, x: Tensor, mask: Mask, *_: Any, pack: Row, check_length: int | None = None, **__: Any) -> Tensor:
        """(1, rows, width), in fp32. With `only_first` it returns one row for each text."""
        asking = rounded = x.to(self.query.dtype)
        if self.only_first:
            asking = x = x.index_select(1, pack.device_bounds[:-1])
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(asking), self.key(rounded), self.value(rounded))
        )
        attended = attend(self, query, key, value, mask, pack=pack, check_length=check_length)[0]
        x = self.first_norm(x.add_(self.mix(attended.flatten(2))))
        return self.second_norm(x.add_(self.down(self.up.activated(x, self.activation))))


def swap_bert_layers(body: PreTrainedModel, dtype: torch.dtype, device: torch.device) -> bool:
    """If a replica has such layers, replaces them. It then returns only each text's first row."""
    stacks = [module for module in body.modules() if isinstance(module, nn.ModuleList)]
    found = [_parts(layer) for layer in stacks[0]] if len(stacks) == 1 else []
    if not found or not all(found):
        return False
    for number, parts in enumerate(found):
        stacks[0][number] = layer = _Layer(parts, body.config.num_attention_heads, dtype, device)
    layer.only_first = True
    return True


def _parts(layer: nn.Module) -> dict[str, Any]:
    """Empty unless they account for all of the layer's weights."""
    modules = dict(layer.named_modules(remove_duplicate=False))
    owners = {name.rpartition(".")[0] for name, _ in layer.named_parameters()}
    for paths in (_BERT, _DISTILBERT):
        if owners <= set(paths.values()) <= modules.keys():
            parts = {name: modules[path] for name, path in paths.items()}
            if activation := as_activation(parts["activation"]):
                return {**parts, "activation": activation}
    return {}
