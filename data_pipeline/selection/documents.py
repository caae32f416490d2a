"""What the rules see of a source: narrow columns, a block of records at a time, as often as they ask."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from data_pipeline.selection.reasons import Reason


@dataclass(frozen=True)
class Documents:
    """One element for each of some consecutive records."""

    reasons: np.ndarray
    """uint8 `Reason`. At first, what reading found, duplicates included."""
    tokens: np.ndarray
    """Training tokens, BOS and EOD included; 0 for a text that gives none."""
    keys: np.ndarray
    """uint64, from `document_keys`."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Numbers by name, NaN where there is none. It has `perplexity` if the source is scored."""
    curated: np.ndarray | None = None
    """uint8 `Reason`: curation's verdict."""
    start: int = 0
    """The number of the first record."""

    def __getitem__(self, column: str) -> np.ndarray:
        return self.tokens if column == "tokens" else self.columns[column]

    @property
    def kept(self) -> np.ndarray:
        return self.reasons == Reason.KEPT

    @property
    def records(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.keys))

    def without(self, where: np.ndarray, reason: Reason | np.ndarray) -> "Documents":
        """An earlier reason stands."""
        return replace(self, reasons=np.where(where & self.kept, reason, self.reasons).astype(np.uint8))

    def only(self, where: np.ndarray) -> "Documents":
        """These rows, numbered anew."""
        columns = {name: column[where] for name, column in self.columns.items()}
        return Documents(self.reasons[where], self.tokens[where], self.keys[where], columns)


def joined(blocks: list[Documents]) -> Documents:
    reasons, tokens, keys = map(
        np.concatenate, zip(*((own.reasons, own.tokens, own.keys) for own in blocks), strict=True)
    )
    columns = {name: np.concatenate([own[name] for own in blocks]) for name in blocks[0].columns}
    return Documents(reasons, tokens, keys, columns)


Blocks = Callable[[], Iterable[Documents]]
"""Each call goes through the whole source."""


def then(blocks: Blocks, step: Callable[[Documents], Documents]) -> Blocks:
    return lambda: map(step, blocks())


def kept_values(blocks: Blocks, column: str) -> Iterator[np.ndarray]:
    for documents in blocks():
        yield documents[column][documents.kept & np.isfinite(documents[column])]
