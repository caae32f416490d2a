"""What each tokenizer library offers to the encoder."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from data_pipeline.formats.ragged import Ragged

Encode = Callable[[Ragged], Ragged]
"""A function from texts as UTF-8 to their ids."""


class Cuts(NamedTuple):
    """Where text may be cut without changing an id: before a space, with these exceptions and additions."""

    not_after: set[str]
    before: set[str]
    ideographs: bool = False
    """Whether text may also be cut before any Chinese character."""


class Reference(Protocol):
    def encode(self, texts: list[str]) -> Ragged:
        """The texts' ids, with no special token added."""

    def decode(self, ids: list[int]) -> str:
        """The text of these ids, with the special tokens spelled out."""

    def parsed_tokens(self) -> Sequence[str]:
        """Spellings that it looks for in a text before it does anything else."""

    def cuts(self) -> Cuts | None:
        """None if any word's ids might depend on the words around it."""

    def load_gigatoken(self) -> Encode | None:
        """An unchecked encoder, if gigatoken accepts this tokenizer."""
