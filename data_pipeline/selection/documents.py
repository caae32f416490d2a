"""What the rules see of a source: narrow columns, a block of records at a time, as often as they ask."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.selection.reasons import KEPT, in_order


@dataclass(frozen=True)
class Documents:
    """One element for each of some consecutive records."""

    reasons: np.ndarray
    """Places in `names`, as uint8. At first, what reading found, duplicates included."""
    tokens: np.ndarray
    """Training tokens, BOS and EOD included; 0 for a text that gives none."""
    keys: np.ndarray
    """uint64, from `document_keys`."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Numbers by name, NaN where there is none. It has `perplexity` if the source is scored."""
    texts: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)
    """The columns that hold strings, or whole numbers that are only looked up in lists, by name."""
    names: tuple[str, ...] = in_order()
    """The reasons that the source's records can have."""
    verdicts: np.ndarray | None = None
    """The reasons that steps gave, such as those of curation."""
    late_verdicts: np.ndarray | None = None
    """The reasons that steps gave to what the rules on length and columns leave, such as near duplicates."""
    originals: np.ndarray | None = None
    """The number of the first record with the same text."""
    start: int = 0
    """The number of the first record."""

    def __getitem__(self, column: str) -> np.ndarray:
        return self.tokens if column == "tokens" else self.columns[column]

    @property
    def kept(self) -> np.ndarray:
        return self.reasons == KEPT

    @property
    def records(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.keys))

    @property
    def is_copy(self) -> np.ndarray:
        """Whether an earlier record has the same text."""
        return self.records != (self.records if self.originals is None else self.originals)

    def without(self, where: np.ndarray, reason: str | np.ndarray) -> "Documents":
        """An earlier reason stands."""
        number = self.names.index(reason) if isinstance(reason, str) else reason
        return replace(self, reasons=np.where(where & self.kept, number, self.reasons).astype(np.uint8))

    def only(self, where: np.ndarray) -> "Documents":
        """These rows, numbered anew."""
        columns = {name: column[where] for name, column in self.columns.items()}
        texts = {name: column.filter(where) for name, column in self.texts.items()}
        return Documents(self.reasons[where], self.tokens[where], self.keys[where], columns, texts, self.names)

    def tally(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The records, or their weights, added up for each of `names`."""
        return np.bincount(self.reasons, weights, len(self.names)).astype(np.int64)


def joined(blocks: list[Documents]) -> Documents:
    reasons, tokens, keys = map(
        np.concatenate, zip(*((block.reasons, block.tokens, block.keys) for block in blocks), strict=True)
    )
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0].columns}
    texts = {
        name: pa.chunked_array([block.texts[name].combine_chunks() for block in blocks]) for name in blocks[0].texts
    }
    return Documents(reasons, tokens, keys, columns, texts, blocks[0].names)


Blocks = Callable[[], Iterable[Documents]]
"""Each call goes through the whole source."""


def then(blocks: Blocks, step: Callable[[Documents], Documents]) -> Blocks:
    return lambda: map(step, blocks())


def kept_values(blocks: Blocks, column: str) -> Iterator[np.ndarray]:
    for documents in blocks():
        yield documents[column][documents.kept & np.isfinite(documents[column])]


def with_delegates(blocks: Iterable[Documents], scratch: Path | None) -> Iterator[tuple[Documents, np.ndarray]]:
    """Each block, and for each of its records the first kept record so far that has the same text, or else -1."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        for documents in blocks:
            originals = documents.records if documents.originals is None else documents.originals
            file.truncate(8 * (documents.start + len(originals)))
            after_delegate = np.memmap(file, np.int64, "r+")  # By the text's first record; 0 while there is none.
            texts, firsts = np.unique(originals[documents.kept], return_index=True)
            is_new = after_delegate[texts] == 0
            after_delegate[texts[is_new]] = documents.records[documents.kept][firsts[is_new]] + 1
            yield documents, np.asarray(after_delegate[originals]) - 1
