"""Causal attention over windows laid end to end, plugged into transformers' attention interface.

Each window is attended to by itself, so no mask over the whole row exists and nothing passes between windows, not
even a NaN. Whatever a model asks for that is not done here raises, and the model then takes a plainer path.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from data_pipeline.scoring.batches import Pack

_CPU_BLOCK = 64
"""Queries at a time, doubled where heads share no keys: few enough that little is computed only to be masked."""
_CUDA_BLOCK = 1024
_CHECKED_QUERIES = 64


class Mask:
    """What stands in for a layer's mask: the rule from which transformers would build it for its own attention."""

    def __init__(self, rule: Callable[..., Tensor]) -> None:
        self._rule = rule
        self._reaches: dict[int, int | None] = {}

    def reach(self, length: int) -> int | None:
        """How many keys a query sees, its own included. None if a window of this length is seen whole."""
        if length not in self._reaches:
            count = int(self._seen(torch.tensor([length - 1]), length).sum())
            self._reaches[length] = count if count < length else None
        return self._reaches[length]

    def require_band(self, length: int, two_sided: bool = False) -> None:
        """Raises unless, in a window of this length, each query sees just the `reach` keys that end with its own.

        If `two_sided`, it sees as many that start with its own too.
        """
        queries = torch.linspace(0, length - 1, min(length, _CHECKED_QUERIES), dtype=torch.float64).round().long()
        behind = queries[:, None] - torch.arange(length)
        behind = behind.abs() if two_sided else behind
        if not torch.equal(self._seen(queries, length), (behind >= 0) & (behind < (self.reach(length) or length))):
            raise NotImplementedError("the model has a mask pattern of its own")

    def _seen(self, queries: Tensor, length: int) -> Tensor:
        first = torch.tensor(0)  # The batch's row, and the head.
        return self._rule(first, first, queries[:, None], torch.arange(length)[None]).expand(len(queries), length)


def use_packed_attention(model: PreTrainedModel, attend: Callable[..., Any] | None = None) -> None:
    """Switch a model over, by default to causal attention. Its forward pass then needs the keyword argument `pack`."""
    name = "packed_texts" if attend else "packed_windows"
    AttentionInterface.register(name, attend or _attend)
    AttentionMaskInterface.register(name, _describe_mask)
    model.set_attn_implementation(name)
    if model.config.get_text_config()._attn_implementation != name:
        raise NotImplementedError("the model has no attention interface")


def _describe_mask(*, mask_function: Callable[..., Tensor], use_vmap: bool = False, **_: Any) -> Mask:
    if use_vmap:
        raise NotImplementedError("the model has a mask pattern of its own")
    return Mask(mask_function)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Mask,
    *,
    pack: Pack,
    scaling: float | None = None,
    softcap: float | None = None,
    remember_start: bool = False,
    check_length: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, rows, width) and returns (1, rows, heads, width)."""
    refuse_additions(options)
    if check_length:
        mask.require_band(check_length)
    reach = mask.reach(pack.longest)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    # Norms on queries and keys, where a model has them, return fp32.
    query, key, value = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    # Every token attends heavily to the start token, so its rounding errors move all of a window's losses the same
    # way instead of averaging out. It sees only itself, so its keys and values are computed once, in fp32.
    if remember_start:
        module.register_buffer("start_key", key.clone(), persistent=False)
        module.register_buffer("start_value", value.clone(), persistent=False)
    elif hasattr(module, "start_key") and softcap is None:
        # Softmax ignores a shift of all keys. This one leaves so little of the start token's that rounding spares it.
        exact = module.get_buffer("start_key")
        shift = exact.to(key.dtype)
        key = (key - shift).index_put_((pack.start_rows,), (exact - shift).to(key.dtype))
        value.index_put_((pack.start_rows,), module.get_buffer("start_value").to(value.dtype))
    if softcap is None and flash_applies(query, value):
        return _flash_attention(query, key, value, pack, scale, reach)[None], None
    return _blocked_attention(query, key, value, pack, scale, reach, softcap)[None], None


def refuse_additions(options: dict[str, Any]) -> None:
    if any(isinstance(option, Tensor) for name, option in options.items() if name != "position_ids"):
        raise NotImplementedError("the model adds something to its attention, such as sinks or biases")


def flash_applies(query: Tensor, value: Tensor) -> bool:
    width = query.shape[-1]
    return (
        query.is_cuda and query.dtype == torch.bfloat16 and width == value.shape[-1] and width % 8 == 0 and width <= 256
    )


def _flash_attention(query: Tensor, key: Tensor, value: Tensor, pack: Pack, scale: float, reach: int | None) -> Tensor:
    """PyTorch's own variable-length kernel, on (rows, heads, width). It takes grouped keys as they are."""
    # torch.nn.attention.varlen wraps this operator, with a signature that changes between releases.
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        pack.device_bounds,
        pack.device_bounds,
        pack.longest,
        pack.longest,
        0.0,  # dropout_p
        True,  # is_causal
        False,  # return_debug_mask
        scale=scale,
        window_size_left=-1 if reach is None else reach - 1,
        window_size_right=0,
    )[0]


def _blocked_attention(
    query: Tensor, key: Tensor, value: Tensor, pack: Pack, scale: float, reach: int | None, softcap: float | None
) -> Tensor:
    """Matrix products over blocks of queries, on (rows, heads, width). Blocks are counted from a window's start."""
    rows, key_heads, width = key.shape
    group = query.shape[1] // key_heads
    block = _CUDA_BLOCK if query.is_cuda else _CPU_BLOCK if group > 1 else 2 * _CPU_BLOCK
    output = value.new_empty(rows, key_heads, group, value.shape[-1])
    query, key, value, by_head = (
        tensor.transpose(0, 1) for tensor in (query.unflatten(1, (key_heads, group)), key, value, output)
    )
    future, ignored = _future(block, group, query.dtype, query.device), query.new_empty(())
    for start, stop in pairwise(pack.bounds):
        for begin in range(start, stop, block):
            end = min(begin + block, stop)
            first = start if reach is None else max(start, begin + 1 - reach)
            # Query heads that share a key head become extra rows of one product. Left strided, the operands would
            # be copied by a slower routine.
            queries = query[:, begin:end].contiguous().view(key_heads, -1, width)
            scores = torch.baddbmm(ignored, queries, key[:, first:end].contiguous().mT, beta=0, alpha=scale)
            if softcap is not None:
                scores.div_(softcap).tanh_().mul_(softcap)
            scores[:, :, begin - first :].add_(future[: (end - begin) * group, : end - begin])
            if reach is not None and end - start > reach:
                at = torch.arange(first, end, device=scores.device)
                too_far = at[begin - first :, None] - at >= reach
                scores.masked_fill_(too_far.repeat_interleave(group, 0), -torch.inf)
            mixed = torch.bmm(scores.softmax(-1), value[:, first:end].contiguous())
            by_head[:, begin:end] = mixed.view(key_heads, end - begin, group, -1)
    return output.flatten(1, 2)


@lru_cache
def _future(block: int, group: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The causal mask of a block's queries against the block's own keys."""
    return torch.full((block, block), -torch.inf, dtype=dtype).triu(1).repeat_interleave(group, 0).to(device)
