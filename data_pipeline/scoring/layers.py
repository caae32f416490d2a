"""Faster stand-ins for a model's layers.

Only matrix products take the chosen precision. Embeddings, norms and so the residual stream stay in fp32: rounding
that stream after every layer is what costs a deep model most of its accuracy in bf16.

A layer is recognised by what it computes, not by its class, so an architecture needs no entry here.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Conv1D


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    onednn_name: str
    onednn_variant: str = ""


IDENTITY = Activation(lambda x: x, "none")
SIGMOID = Activation(torch.sigmoid, "sigmoid")
EXP = Activation(torch.exp_, "exp")
_SILU = Activation(functional.silu, "swish")
_MLP_ACTIVATIONS = (
    _SILU,
    Activation(partial(functional.gelu, approximate="tanh"), "gelu", "tanh"),
    Activation(functional.gelu, "gelu", "none"),
    Activation(functional.relu, "relu"),
)


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and _onednn_works(dtype)


def onednn_gains(dtype: torch.dtype) -> bool:
    """With only AVX2, MKL's fp32 products are a sixth faster than oneDNN's, whose fused GELU is slow too."""
    has_only_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return not (dtype == torch.float32 and has_only_avx2 and torch.backends.mkl.is_available())


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    """Its operators are private to PyTorch, and refuse bf16 on older CPUs, so they are tried before they are used."""
    ones = torch.ones(8, 8, dtype=dtype)
    try:
        return bool((_onednn_linear(ones, _laid_out(ones), None, IDENTITY) == 8).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


def _laid_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)


def _onednn_linear(x: Tensor, matrix: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, activation.onednn_name, [], activation.onednn_variant)


class Projection(nn.Module):
    """A linear layer in `dtype`. On the CPU its weight is laid out once for oneDNN, which also fuses what follows."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, device: torch.device, onednn: bool = True
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.onednn = onednn and has_onednn(device, dtype)
        weight = weight.detach().to(device, dtype)
        self.matrix = _laid_out(weight) if self.onednn else weight
        self.bias = None if bias is None else bias.detach().to(device, dtype)

    def __deepcopy__(self, _: object) -> "Projection":
        """It never changes, so replicas share it."""
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.activated(x, IDENTITY)

    def activated(self, x: Tensor, activation: Activation) -> Tensor:
        x = x.to(self.dtype)
        if self.onednn:
            return _onednn_linear(x, self.matrix, self.bias, activation)
        return activation.function(functional.linear(x, self.matrix, self.bias))


class _Mlp(nn.Module):
    """`down(activation(first(x)) * up(x))`, where `up` may be absent."""

    def __init__(self, activation: Activation, first: Projection, down: Projection, up: Projection | None = None):
        super().__init__()
        self.activation, self.first, self.down, self.up = activation, first, down, up

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.first.dtype)
        if x.is_cuda and self.up is not None and self.activation == _SILU:
            return self.down(_gated_silu()(self.first(x), self.up(x)))
        inner = self.first.activated(x, self.activation)
        return self.down(inner if self.up is None else inner.mul_(self.up(x)))


@cache
def _gated_silu() -> Callable[[Tensor, Tensor], Tensor]:
    """One pass over a GPU's memory instead of two. PyTorch builds it with the CUDA library that it ships."""
    code = "template <typename T> T gated_silu(T gate, T up) { return gate / (T(1) + ::exp(-gate)) * up; }"
    return torch.cuda.jiterator._create_jit_fn(code)


class _RmsNorm(nn.Module):
    def __init__(self, gain: Tensor, epsilon: float) -> None:
        super().__init__()
        self.gain, self.epsilon = nn.Buffer(gain), epsilon

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if x.is_cuda:
            return functional.rms_norm(x, self.gain.shape, self.gain, self.epsilon)
        # On the CPU `rms_norm` is not fused, and writes every square to memory.
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
        return (x * mean_square.add_(self.epsilon).rsqrt_()).mul_(self.gain)


def swap_layers(
    module: nn.Module, dtype: torch.dtype, device: torch.device, keep: nn.Module, onednn: bool = True
) -> None:
    """Replace what can be replaced inside a replica, except `keep`."""
    project = partial(_projection, dtype=dtype, device=device, onednn=onednn)
    for name, child in module.named_children():
        if child is keep:
            continue
        if _is_linear(child):
            setattr(module, name, project(child))
        elif fused := _as_mlp(child, project) or _as_rms_norm(child):
            setattr(module, name, fused)
        elif type(child).__name__.endswith("RotaryEmbedding"):
            child.register_forward_hook(partial(_cast_angles, dtype))
        else:
            swap_layers(child, dtype, device, keep, onednn)


def _is_linear(module: nn.Module) -> bool:
    return type(module) in (nn.Linear, Conv1D)


def _weight(linear: Any) -> Tensor:
    """(outputs, inputs), which GPT-2's Conv1D stores transposed."""
    return linear.weight.T if type(linear) is Conv1D else linear.weight


def _projection(linear: Any, dtype: torch.dtype, device: torch.device, onednn: bool) -> Projection:
    return Projection(_weight(linear), linear.bias, dtype, device, onednn)


def _cast_angles(dtype: torch.dtype, _module: nn.Module, _inputs: Any, angles: Any) -> Any:
    """In fp32 the cosines and sines would drag queries and keys up to fp32 with them."""
    return tuple(part.to(dtype) for part in angles) if isinstance(angles, tuple) else angles


def _as_mlp(module: nn.Module, project: Callable[[nn.Module], Projection]) -> _Mlp | None:
    """The fused form of a module that turns out to be a plain or gated MLP."""
    linears = [child for child in module.children() if _is_linear(child)]
    if len(linears) not in (2, 3) or not _takes_one_input(module):
        return None
    first, *others = linears
    inner, width = _weight(first).shape
    x = _sample(width)
    expected, before = module(x), first(x)
    for down, *up in permutations(reversed(others)):
        if _weight(down).shape[1] != inner or any(_weight(layer).shape != (inner, width) for layer in up):
            continue
        gain = up[0](x) if up else 1
        for activation in _MLP_ACTIVATIONS:
            if _same(down(activation.function(before) * gain), expected):
                return _Mlp(activation, *map(project, (first, down, *up)))
    return None


def as_activation(function: Callable[[Tensor], Tensor]) -> Activation | None:
    x = _sample(256)
    return next((known for known in _MLP_ACTIVATIONS if _same(known.function(x), function(x.clone()))), None)


def _as_rms_norm(module: nn.Module) -> _RmsNorm | None:
    epsilon = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    shapes = [parameter.shape for parameter in module.parameters()]
    if not isinstance(epsilon, float) or [len(shape) for shape in shapes] != [1] or not _takes_one_input(module):
        return None
    width = shapes[0][0]
    # Families store the gain differently (Gemma as its excess over 1), so it is read off the output.
    norm = _RmsNorm(module(torch.full((1, 1, width), 1024.0)).flatten(), epsilon)
    samples = (_sample(width), _sample(width) * epsilon**0.5)
    return norm if all(_same(norm(x), module(x)) for x in samples) else None


def _takes_one_input(module: nn.Module) -> bool:
    return len(inspect.signature(module.forward).parameters) == 1


def _sample(width: int) -> Tensor:
    """One row, wide enough in range to reach any clamp."""
    return 4 * torch.randn(1, 1, width, generator=torch.Generator().manual_seed(0))


def _same(actual: Tensor, expected: Any) -> bool:
    if not isinstance(expected, Tensor) or actual.shape != expected.shape:
        return False
    return bool((actual - expected).norm() <= 1e-5 * expected.norm())
