"""From windows of tokens to what a model takes, for a whole batch at once."""

from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from data_pipeline.training.options import Options

FILLER = -1
"""Stands where the stream has ended."""


def items_of(windows: np.ndarray, options: Options, *, cu_seqlens: bool = False) -> dict[str, Any]:
    """Tensors with a row for each window. Writing to one changes no other, and no other batch."""
    import torch

    rows, length = len(windows), options.sequence_length
    inputs = windows[:, :length]
    tokens, labels = inputs.astype(np.int64), windows[:, 1:].astype(np.int64)
    loss_mask = np.empty((rows, length), np.float32)
    loss_mask.fill(1)
    if not options.extra:
        labels = np.pad(labels, ((0, 0), (0, 1)))
        loss_mask[:, -1] = 0
    # In the batch's tokens laid end to end, as are the boundaries.
    eods = (inputs == options.eod).ravel().nonzero()[0]
    if options.eod_mask_loss:
        loss_mask.put(eods, 0)
    if FILLER in windows[:, -1].tolist():
        _blank(FILLER, tokens, labels, loss_mask)
    if options.pad not in (None, options.eod):
        _blank(options.pad, tokens, labels, loss_mask)

    rows_only = range(0, rows * length + 1, length)
    documents = sorted({*rows_only, *[eod + 1 for eod in eods.tolist()]})
    positions = _positions(documents if options.reset_position_ids else rows_only, length)
    batch: dict[str, Any] = {
        "tokens": torch.from_numpy(tokens),
        "labels": torch.from_numpy(labels),
        "loss_mask": torch.from_numpy(loss_mask),
        "position_ids": torch.from_numpy(positions),
    }
    if options.create_attention_mask and options.reset_attention_mask:
        batch["attention_mask"] = torch.from_numpy(_blocked(documents, length))
    elif options.create_attention_mask:
        # Copied only if it is written to. It is hundreds of times the size of the rest, and many models ignore it.
        # PyTorch has no public call for this: `clone` copies at once, and `expand` refuses writes.
        batch["attention_mask"] = getattr(torch, "_lazy_clone", torch.clone)(_causal(rows, length))
    if cu_seqlens:
        batch["cu_seqlens"] = torch.tensor(documents, dtype=torch.int32)
        batch["max_seqlen"] = max(stop - start for start, stop in pairwise(documents))
    return batch


def _blank(pad: int | None, tokens: np.ndarray, labels: np.ndarray, loss_mask: np.ndarray) -> None:
    loss_mask[labels == pad] = 0
    tokens[tokens == pad] = labels[labels == pad] = 0


def _positions(boundaries: list[int] | range, length: int) -> np.ndarray:
    """Rows of `length`, counting from 0 at each boundary."""
    counting = _counting(length)
    return np.concatenate([counting[: stop - start] for start, stop in pairwise(boundaries)]).reshape(-1, length)


@cache
def _counting(length: int) -> np.ndarray:
    return np.arange(length, dtype=np.int64)


@lru_cache(maxsize=2)  # For training and validation.
def _causal(rows: int, length: int) -> Any:
    import torch

    # Whatever the mode and default device of the first caller.
    with torch.inference_mode(False):
        return torch.ones(length, length, dtype=torch.bool, device="cpu").triu_(1).repeat(rows, 1, 1, 1)


def _blocked(boundaries: list[int], length: int) -> np.ndarray:
    """True where a query (the row) may not see a key (the column)."""
    mask = np.ones((boundaries[-1] // length, 1, length, length), bool)
    # Row q of this view is q + 1 falses and then trues.
    later = np.lib.stride_tricks.sliding_window_view(np.arange(2 * length - 1) >= length, length)[::-1]
    for start, stop in pairwise(boundaries):
        (row, first), size = divmod(start, length), stop - start
        mask[row, 0, first : first + size, first : first + size] = later[:size, :size]
    return mask
