"""Faster stand-ins for a model's layers."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


def has_onednn(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.mkldnn.is_available()


class Projection(nn.Module):
    """A linear layer. On the CPU its weight is laid out once for oneDNN."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.onednn = has_onednn(weight.device)
        weight = weight.to(dtype).contiguous()
        self.matrix = torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if self.onednn else weight
        self.bias = None if bias is None else bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.onednn:
            return torch.ops.mkldnn._linear_pointwise(x, self.matrix, self.bias, "none", [], "")
        return nn.functional.linear(x, self.matrix, self.bias)


def swap_layers(module: nn.Module, dtype: torch.dtype, keep: nn.Module | None) -> None:
    for name, child in module.named_children():
        if child is keep:
            continue
        if type(child) is nn.Linear:
            setattr(module, name, Projection(child.weight, child.bias, dtype))
        elif type(child) is Conv1D:
            setattr(module, name, Projection(child.weight.T, child.bias, dtype))
        else:
            swap_layers(child, dtype, keep)


def cast(model: nn.Module, dtype: torch.dtype, keep: nn.Module | None) -> None:
    """Give a replica parameters of its own in `dtype`. Buffers, such as rotary frequencies, keep their precision."""
    for module in model.modules():
        if module is not keep:
            for name, parameter in list(module.named_parameters(recurse=False)):
                setattr(module, name, nn.Parameter(parameter.to(dtype), requires_grad=False))
