"""An encoder's attention over texts laid end to end: each token sees both ways, within its own text alone."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from data_pipeline.scoring import attention
from data_pipeline.scoring.batches import Row

_CPU_BLOCK = 128
"""Queries at a time: few enough for their scores to stay in cache."""
_CUDA_BLOCK = 1024


def attend(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: attention.Mask,
    *,
    pack: Row,
    scaling: float | None = None,
    check_length: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes (1, heads, rows, width) and returns (1, rows, heads, width). See `attention.use_packed_attention`.

    `query` may instead have one row for each text, that of its first token.
    """
    attention.refuse_additions(options)
    if options.get("softcap"):
        raise NotImplementedError("the model caps its attention")
    if check_length:
        mask.require_band(check_length, two_sided=True)
    reach = mask.reach(pack.longest)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    kernel = _flash if attention.flash_applies(query, value) else _blocked
    return kernel(query, key, value, pack, scale, reach)[None], None


def _flash(query: Tensor, key: Tensor, value: Tensor, pack: Row, scale: float, reach: int | None) -> Tensor:
    bounds, longest = pack.device_bounds, pack.longest
    if len(query) < len(key):
        if reach is not None:
            raise NotImplementedError("the kernel would put a lone query at its text's end")
        bounds, longest = torch.arange(len(query) + 1, dtype=torch.int32, device=query.device), 1
    side = -1 if reach is None else reach - 1
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        bounds,
        pack.device_bounds,
        longest,
        pack.longest,
        0.0,  # dropout_p
        False,  # is_causal
        False,  # return_debug_mask
        scale=scale,
        window_size_left=side,
        window_size_right=side,
    )[0]


def _blocked(query: Tensor, key: Tensor, value: Tensor, pack: Row, scale: float, reach: int | None) -> Tensor:
    """Matrix products over blocks of queries, on (rows, heads, width). Keys out of a block's reach are not read."""
    output, ignored = value.new_empty(*query.shape[:2], value.shape[-1]), query.new_empty(())
    block, only_first = _CUDA_BLOCK if query.is_cuda else _CPU_BLOCK, len(query) < len(key)
    for number, (start, stop) in enumerate(pairwise(pack.bounds)):
        own = slice(number, number + 1) if only_first else slice(start, stop)
        queries, outputs = query[own].transpose(0, 1), output[own].transpose(0, 1)
        # Left strided, the operands would be copied by a slower routine.
        keys, values = (tensor[start:stop].transpose(0, 1) for tensor in (key, value))
        if reach is None:
            keys, values = keys.contiguous(), values.contiguous()
        for begin in range(0, queries.shape[1], block):
            end = min(begin + block, queries.shape[1])
            seen = slice(None) if reach is None else slice(max(0, begin + 1 - reach), end + reach - 1)
            operands = queries[:, begin:end].contiguous(), keys[:, seen].contiguous().mT
            scores = torch.baddbmm(ignored, *operands, beta=0, alpha=scale)
            if reach is not None:
                at = torch.arange(stop - start, device=scores.device)
                scores.masked_fill_((at[begin:end, None] - at[seen]).abs() >= reach, -torch.inf)
            outputs[:, begin:end] = torch.bmm(scores.softmax(-1), values[:, seen].contiguous())
    return output
