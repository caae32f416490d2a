"""Finds the word n-grams of evaluation sets in documents."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.curation.shingles import shingles


class Passages:
    """The n-grams of numbered evaluation records."""

    def __init__(self, hashes: np.ndarray, records: np.ndarray) -> None:
        """`hashes` ascend, and each is in the record of the same place in `records`."""
        self._hashes, self._records = hashes, records
        # A flag for each prefix of a hash rules out most n-grams with one look, where a search takes twenty.
        bits = len(hashes).bit_length() + 3
        self._shift, self._has_prefix = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._has_prefix[hashes >> self._shift] = True

    def found_in(self, texts: Sequence[str], words: int) -> pa.Array:
        """For each text, the first record with which it shares so many words in a row, or null."""
        return pa.array([self._first(shingles(text, words)) for text in texts], pa.int64())

    def _first(self, hashes: np.ndarray) -> int | None:
        if not (len(hashes) and len(hashes := hashes[self._has_prefix[hashes >> self._shift]])):
            return None
        places = np.searchsorted(self._hashes[:-1], hashes)
        records = self._records[places[self._hashes[places] == hashes]]
        return int(records.min()) if len(records) else None


def wordings(record: dict[str, Any], fields: Sequence[str]) -> list[str]:
    """The strings in each of a record's `fields`. Without any, those in all of it."""
    return [" ".join(_strings(value)) for value in [_field(record, name) for name in fields] or [record]]


def _field(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_field(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    outer, _, inner = path.partition(".")
    return value[path] if path in value else _field(value.get(outer), inner)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
