"""Groups windows into batches, and lays a batch out as one row of tokens.

Batches are greedy runs of consecutive windows, so they depend on the sequence of windows alone, and a sequence that
is resumed at a batch's boundary gives the same batches from there on.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import torch

from data_pipeline.scoring.windows import Window


class _HasTokens(Protocol):
    @property
    def tokens(self) -> np.ndarray: ...


Item = TypeVar("Item", bound=_HasTokens)


def batched(windows: Iterable[Item], budget: int) -> Iterator[list[Item]]:
    """Runs of windows with at most `budget` tokens in all. A longer window is a run by itself."""
    batch: list[Item] = []
    tokens = 0
    for window in windows:
        if batch and tokens + len(window.tokens) > budget:
            yield batch
            batch, tokens = [], 0
        batch.append(window)
        tokens += len(window.tokens)
    if batch:
        yield batch


def window_sums(token_losses: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    """Each window's loss, from those of all the scored tokens. A NaN stays in its own window."""
    owners = np.repeat(np.arange(len(windows)), [window.scored for window in windows])
    return np.bincount(owners, weights=token_losses, minlength=len(windows)).astype(np.float64)


@dataclass(frozen=True)
class Row:
    """Windows end to end."""

    tokens: torch.Tensor
    """(1, rows)"""
    positions: torch.Tensor
    """(1, rows), from 0 in each window."""
    bounds: list[int]
    """The first row of each window, then the number of rows."""
    longest: int
    """The most rows that a window has."""
    device_bounds: torch.Tensor
    """`bounds` as int32 on the device."""


@dataclass(frozen=True)
class Pack(Row):
    """Windows to be scored. A window's last token is only predicted, so it takes no row."""

    start_rows: torch.Tensor
    """The first row of each window that opens with the usual start token."""
    scored_rows: torch.Tensor
    """The rows whose prediction is scored."""
    targets: torch.Tensor
    """The token that follows each of `scored_rows`."""


def sent(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    # From pinned memory the copy is queued behind the device's work; otherwise it waits for that work.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def end_to_end(inputs: Sequence[np.ndarray], device: torch.device) -> Row:
    bounds = np.cumsum([0, *map(len, inputs)])
    return Row(
        tokens=_joined(inputs, device)[None],
        positions=_joined([np.arange(len(tokens)) for tokens in inputs], device)[None],
        bounds=bounds.tolist(),
        longest=max(map(len, inputs)),
        device_bounds=sent(bounds.astype(np.int32), device),
    )


def pack(windows: Sequence[Window], device: torch.device, start: int | None = None) -> Pack:
    row = end_to_end([window.tokens[:-1] for window in windows], device)
    bounds = np.array(row.bounds)
    scored = [np.arange(end - window.scored, end) for window, end in zip(windows, bounds[1:], strict=True)]
    return Pack(
        **vars(row),
        start_rows=_joined([bounds[:-1][[window.tokens[0] == start for window in windows]]], device),
        scored_rows=_joined(scored, device),
        targets=_joined([window.tokens[len(window.tokens) - window.scored :] for window in windows], device),
    )


def _joined(parts: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    return sent(np.concatenate(parts, dtype=np.int64), device)
