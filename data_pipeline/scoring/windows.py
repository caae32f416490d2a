"""How a document is cut into the windows that a model reads. Imports no torch.

A window is one start token, then `overlap` tokens of earlier context (none in the first window), then new tokens,
`size` in all. Every token of a document is new, and so scored, in exactly one window.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.errors import UserError

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions", "seq_length", "n_ctx")


class Window(NamedTuple):
    tokens: np.ndarray
    """The model's input: start token, context, new tokens."""
    scored: int
    """How many trailing tokens are scored."""


@dataclass(frozen=True)
class Windowing:
    size: int
    overlap: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.overlap <= self.size - 2:
            raise UserError(
                f"A window of {self.size} tokens with an overlap of {self.overlap} cannot be scored: "
                "the overlap must be 0 or more, and the window at least 2 more than the overlap."
            )

    @property
    def _stride(self) -> int:
        """New tokens in a full window other than the first."""
        return self.size - 1 - self.overlap

    def counts(self, lengths: np.ndarray) -> np.ndarray:
        """The number of windows of each document."""
        lengths = np.asarray(lengths, dtype=np.int64)
        return np.maximum(-((self.overlap - lengths) // self._stride), lengths > 0)

    def scored(self, lengths: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The tokens scored by window `indices[i]` of a document of `lengths[i]` tokens."""
        indices = np.asarray(indices, dtype=np.int64)
        first = np.where(indices > 0, indices * self._stride + self.overlap, 0)
        end = np.minimum(indices * self._stride + self.size - 1, np.asarray(lengths, dtype=np.int64))
        return np.maximum(end - first, 0)

    def cut(self, tokens: np.ndarray, index: int, start_token: int) -> Window:
        """Window `index` of a document, whose `tokens` hold neither a start nor an end token."""
        begin = int(index) * self._stride
        text = tokens[begin : begin + self.size - 1]
        scored = len(text) - (self.overlap if index else 0)
        if index < 0 or scored <= 0:
            raise IndexError(f"a document of {len(tokens)} tokens has no window {index}")
        window = np.empty(len(text) + 1, dtype=np.int64)
        window[0] = start_token
        window[1:] = text
        return Window(window, scored)


def context_length(config: dict[str, Any]) -> int | None:
    """The longest input that a model takes, from its parsed `config.json`. None if it states no limit."""
    nested = config.get("text_config")
    if isinstance(nested, dict) and (length := context_length(nested)):
        return length
    for key in _CONTEXT_KEYS:
        value = config.get(key)
        if isinstance(value, int) and value > 0:
            return value
    return None
