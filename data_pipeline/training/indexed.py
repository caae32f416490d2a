"""Reads any Megatron dataset: memory-mapped from a disk, or by ranged reads from object storage."""

import operator
import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.megatron import Index, open_index
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.training.cache import Folder, default_cache, locked

Span = tuple[int, int]
"""A start and a stop in `.bin`, counted in tokens."""


class IndexedDataset:
    """The sequences of `<prefix>.bin`, as read-only arrays.

    With `multimodal`, a read also returns the modes, as Megatron's does. `cache` is the local folder for the index of a
    dataset in object storage.
    """

    def __init__(self, prefix: Folder, *, multimodal: bool = False, cache: Folder | None = None) -> None:
        place = open_output(os.fspath(prefix))
        if place.with_suffix(".idx").size() is None:
            raise DamagedFile(
                f"{place}.idx is missing. A dataset is named by the path of its .bin and .idx, without the extension; "
                "`open_gpt_datasets` opens a pipeline's output folder."
            )
        self.prefix, self.multimodal, self._cache = str(place), multimodal, cache
        self.index = open_index(place) if place.is_local else _remote_index(place, cache or default_cache())
        if multimodal and self.index.modes is None and len(self):
            raise UserError(f"{place}.idx has no modes, so it is not a multimodal dataset")
        self._tokens = None
        if place.is_local:
            self._tokens = np.frombuffer(place.with_suffix(".bin").mapped() or b"", self.index.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process opens the files again, and is sent none of their content."""
        return partial(IndexedDataset, multimodal=self.multimodal, cache=self._cache), (self.prefix,)

    def __len__(self) -> int:
        return len(self.index.lengths)

    def __getitem__(self, which: int | slice) -> Any:
        """A sequence, or a list of them."""
        if not isinstance(which, slice):
            return self.get(which)
        spans = [self._span(number) for number in range(len(self))[which]]
        if which.step in (None, 1) and spans:  # One read for all.
            first = spans[0][0]
            (run,) = self.read([(first, spans[-1][1])])
            return self._with_modes([run[start - first : stop - first] for start, stop in spans], which)
        return self._with_modes(self.read(spans), which)

    def get(self, sequence: int, offset: int = 0, length: int | None = None) -> Any:
        """Part of a sequence: `length` tokens from `offset`, or all the rest."""
        start, stop = self._span(sequence)
        first = start + operator.index(offset)
        last = stop if length is None else first + operator.index(length)
        if not start <= first <= last <= stop:
            raise IndexError(f"sequence {sequence} has {stop - start} tokens; offset is {offset}, length is {length}")
        return self._with_modes(self.read([(first, last)])[0], sequence)

    def document(self, number: int) -> Any:
        """A document's sequences, as a list."""
        return self[self.index.documents[:-1][number] : self.index.documents[1:][number]]

    @property
    def sequence_lengths(self) -> np.ndarray:
        return self.index.lengths

    @property
    def document_indices(self) -> np.ndarray:
        return self.index.documents

    @property
    def sequence_modes(self) -> np.ndarray | None:
        return self.index.modes

    @cached_property
    def identity(self) -> str:
        """A digest of the sequences' lengths, which alone decide how samples are cut."""
        return xxhash.xxh3_128_hexdigest(self.index.lengths.view(np.uint8).data)

    def read(self, spans: Sequence[Span]) -> list[np.ndarray]:
        """From object storage, all spans are fetched at the same time."""
        if self._tokens is not None:
            return [self._tokens[start:stop] for start, stop in spans]
        dtype, size = self.index.dtype, self.index.dtype.itemsize
        # Opened anew, because a connection does not survive a fork. fsspec keeps one for each process.
        place = open_output(self.prefix).with_suffix(".bin")
        wanted = [(start * size, stop * size) for start, stop in spans if stop > start]
        fetched = iter(_fetch(place, wanted) if wanted else [])
        return [np.frombuffer(next(fetched) if stop > start else b"", dtype) for start, stop in spans]

    def _span(self, sequence: int) -> Span:
        start = self.index.starts.item(sequence) // self.index.dtype.itemsize
        return start, start + self.index.lengths.item(sequence)

    def _with_modes(self, tokens: Any, which: int | slice) -> Any:
        return (tokens, self.index.modes[which]) if self.multimodal and self.index.modes is not None else tokens


def _fetch(place: Place, ranges: list[tuple[int, int]]) -> list[bytes]:
    starts, stops = map(list, zip(*ranges, strict=True))
    parts = place.fs.cat_ranges([place.path] * len(ranges), starts, stops, on_error="return")
    for part, (start, stop) in zip(parts, ranges, strict=True):
        if isinstance(part, Exception):
            raise UserError(f"Cannot read {place}: {part}") from part
        if len(part) != stop - start:
            raise DamagedFile(f"{place} was cut after it was opened")
    return parts


def _remote_index(prefix: Place, cache: Folder) -> Index:
    """Through a local copy, named by the object's version so that it cannot be stale."""
    idx = prefix.with_suffix(".idx")
    with locked(cache, f"{fingerprint(str(idx), idx.fs.ukey(idx.path))}.idx") as copy:
        try:
            return open_index(prefix, copy=copy)
        except DamagedFile:  # Not there yet, or damaged on this disk.
            with copy.writing() as staged:
                idx.fs.get_file(idx.path, str(staged))
            return open_index(prefix, copy=copy)
