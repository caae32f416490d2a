"""From windows of tokens to what a model takes, for a whole batch at once."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from data_pipeline.training.options import Options

FILLER = -1
"""Stands where the stream has ended."""


def items_of(windows: np.ndarray, options: Options, *, cu_seqlens: bool = False) -> dict[str, Any]:
    """Arrays with a row for each window. None of them shares memory with another, or with an earlier batch."""
    rows, length = len(windows), options.sequence_length
    tokens, labels = windows[:, :length].astype(np.int64), np.empty((rows, length), np.int64)
    labels[:, : options.window - 1] = windows[:, 1:]
    loss_mask = np.empty((rows, length), np.float32)
    loss_mask.fill(1)
    if not options.extra:
        labels[:, -1] = loss_mask[:, -1] = 0
    # In the batch's tokens laid end to end, as are the boundaries.
    eods = (windows[:, :length] == options.eod).ravel().nonzero()[0]
    if options.eod_mask_loss:
        loss_mask.reshape(-1)[eods] = 0
    pads = [FILLER] if FILLER in windows[:, -1].tolist() else []
    for pad in pads if options.pad in (None, options.eod) else [*pads, options.pad]:
        loss_mask[labels == pad] = 0
        tokens[tokens == pad] = labels[labels == pad] = 0

    rows_only = list(range(0, rows * length + 1, length))
    documents = sorted({*rows_only, *(eods + 1).tolist()})
    batch: dict[str, Any] = {"tokens": tokens, "labels": labels, "loss_mask": loss_mask}
    batch["position_ids"] = _positions(documents if options.reset_position_ids else rows_only, length)
    if options.reset_attention_mask if options.create_attention_mask is None else options.create_attention_mask:
        batch["attention_mask"] = _blocked(documents if options.reset_attention_mask else rows_only, length)
    if cu_seqlens:
        batch["cu_seqlens"] = np.array(documents, np.int32)
        batch["max_seqlen"] = max(stop - start for start, stop in pairwise(documents))
    return batch


def _positions(boundaries: list[int], length: int) -> np.ndarray:
    """Rows of `length`, counting from 0 at each boundary."""
    counted = _counted(length)
    return np.concatenate([counted[: stop - start] for start, stop in pairwise(boundaries)]).reshape(-1, length)


@cache
def _counted(length: int) -> np.ndarray:
    return np.arange(length, dtype=np.int64)


def _blocked(boundaries: list[int], length: int) -> np.ndarray:
    """True where a query (the row) may not see a key (the column)."""
    mask = np.ones((boundaries[-1] // length, 1, length, length), bool)
    # Row q of this view is q + 1 falses and then trues.
    later = np.lib.stride_tricks.sliding_window_view(np.arange(2 * length - 1) >= length, length)[::-1]
    for start, stop in pairwise(boundaries):
        (row, first), size = divmod(start, length), stop - start
        mask[row, 0, first : first + size, first : first + size] = later[:size, :size]
    return mask
