"""The summaries of the steps of a text source."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from data_pipeline.readers.listing import Listing


class Shard(Struct, frozen=True):
    id: str
    """The fingerprint of its records."""
    rows: int
    lines: int
    text_bytes: int
    repaired: int


class ReadFile(Struct, frozen=True):
    name: str
    key: str
    """If a file's key is unchanged, so are its shards."""
    size: int
    shards: list[Shard]


class PlacedShard(Struct, frozen=True):
    shard: Shard
    file: str
    first_row: int
    lines_before: int
    first_record: int
    """Records are numbered through the whole source, in the order of file names and rows."""

    @property
    def records(self) -> slice:
        return slice(self.first_record, self.first_record + self.shard.rows)


class Files(Struct, frozen=True):
    raw_state: str
    options: dict[str, Any]
    corpus: str
    """The fingerprint of the files' names and records."""
    files: list[ReadFile]
    skipped: dict[str, str]
    pinned: Listing | None

    @property
    def fingerprint(self) -> str:
        """A file that is only touched changes nothing after reading."""
        return self.corpus

    @property
    def records(self) -> int:
        return sum(shard.rows for file in self.files for shard in file.shards)

    def shards(self) -> Iterator[PlacedShard]:
        """The shards that hold records."""
        record = 0
        for file in self.files:
            row = lines = 0
            for shard in file.shards:
                if shard.rows:
                    yield PlacedShard(shard, file.name, row, lines, record)
                row, lines, record = row + shard.rows, lines + shard.lines, record + shard.rows


class ShardFinder:
    def __init__(self, files: Files) -> None:
        self.shards = list(files.shards())
        self._firsts = np.array([placed.first_record for placed in self.shards])

    def numbers(self, records: Any) -> Any:
        """The numbers of the shards that hold these records, or the number for a single record."""
        return np.searchsorted(self._firsts, records, "right") - 1

    def by_shard(self, records: np.ndarray) -> Iterator[tuple[PlacedShard, slice]]:
        """Each shard that holds some of these ascending records, and where its own are among them."""
        numbers, starts = np.unique(self.numbers(records), return_index=True)
        for number, (start, stop) in zip(numbers, pairwise([*starts, len(records)]), strict=True):
            yield self.shards[number], slice(start, stop)


class Corpus(Struct, frozen=True):
    fingerprint: str
    files: int
    records: int
    text_bytes: int
    faults: dict[str, int]
    repaired: int
    """Records in which a lone surrogate became U+FFFD."""
    problems: list[str]
    """The first few unreadable records: file, line and cause."""


class Measured(Struct, frozen=True):
    fingerprint: str
    folder: str
    """The folder that holds each shard's values."""


class Judged(Struct, frozen=True):
    fingerprint: str
    notes: list[str]
    """For the report: what was dropped and why, and what was not checked."""


class Tokenized(Struct, frozen=True):
    fingerprint: str
    folder: str
    engine: str
    tokens: int
    """The number of tokens, without BOS and EOD."""


class Scores(Struct, frozen=True):
    fingerprint: str
    folder: str = ""
    """The folder of the stored losses."""
    documents: int = 0
    estimated: int = 0
    tokens: int = 0
    """The number of tokens in the documents that have a score."""
    scored_tokens: int = 0
    window: int = 0
    precision: str | None = None
    median_perplexity: float | None = None
