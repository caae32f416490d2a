"""Cuts documents into chunks, and finds a chunk's tokens from its id.

A document loses its EOD, and is cut from its start; its last chunk may be short. A chunk's id is its document's number
among all indexed documents, shifted left by 31 bits, plus the offset of its first token. So no table of chunks exists.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from data_pipeline.formats.ragged import offsets_of
from data_pipeline.retro.published import Shelf
from data_pipeline.store.manifests import require_manifest
from data_pipeline.store.place import Place
from data_pipeline.tokenization.reference import load_reference
from data_pipeline.tokenization.spec import TokenizerSpec
from data_pipeline.training.cache import Folder
from data_pipeline.training.indexed import IndexedDataset

OFFSET_BITS = 31
MISSING = -1


def chunk_counts(lengths: np.ndarray, size: int) -> np.ndarray:
    """The number of chunks in each document, from `lengths` that count its EOD."""
    return (lengths.astype(np.int64) + size - 2) // size


def cut(documents: Iterable[np.ndarray], size: int) -> list[np.ndarray]:
    return [text[at : at + size] for text in (tokens[:-1] for tokens in documents) for at in range(0, len(text), size)]


def chunk_ids(documents: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    """The id of every chunk of these documents, in order."""
    numbers = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    return (np.repeat(documents.astype(np.int64), counts) << OFFSET_BITS) + numbers * size


def first_documents(shelves: Sequence[Shelf]) -> np.ndarray:
    """The number of each shelf's first document among all."""
    return offsets_of(np.array([shelf.documents for shelf in shelves]))


class Reader:
    """Turns the training tokenizer's ids back into text, with a line break for each BOS or EOD inside."""

    def __init__(self, tokenizer: Place) -> None:
        spec = require_manifest(tokenizer, TokenizerSpec)
        self._decode = load_reference(spec).decode
        self._marks = {spec.eod, spec.bos, spec.template_bos}

    def text(self, tokens: np.ndarray) -> str:
        ids = tokens.tolist()
        if self._marks.isdisjoint(ids):
            return self._decode(ids)
        edges = [-1, *(at for at, token in enumerate(ids) if token in self._marks), len(ids)]
        return "\n".join(self._decode(ids[last + 1 : at]) for last, at in pairwise(edges) if at > last + 1)


class Database:
    """The indexed documents, in their published datasets."""

    def __init__(self, root: Place, shelves: Sequence[Shelf], cache: Folder | None = None) -> None:
        self._data = [IndexedDataset(str(root / shelf.prefix), cache=cache) for shelf in shelves]
        self._firsts = first_documents(shelves)

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each chunk's shelf, document and offset. A missing chunk's shelf is -1."""
        documents = ids >> OFFSET_BITS
        shelves = np.searchsorted(self._firsts, documents, "right") - 1
        return shelves, documents - self._firsts[shelves], ids & ((1 << OFFSET_BITS) - 1)

    def tokens(self, ids: np.ndarray, length: int, filler: int) -> tuple[np.ndarray, np.ndarray]:
        """`length` tokens from each chunk's start, and which are real: `filler` stands in past the document's text."""
        shelves, documents, offsets = self.locate(ids.ravel())
        tokens, real = np.full((ids.size, length), filler, np.int64), np.zeros((ids.size, length), bool)
        for shelf in np.unique(shelves[shelves >= 0]):
            data, rows = self._data[shelf], np.flatnonzero(shelves == shelf)
            starts = data.index.starts[documents[rows]] // data.index.dtype.itemsize + offsets[rows]
            sizes = np.minimum(length, data.index.lengths[documents[rows]] - 1 - offsets[rows])
            pieces = data.read(list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True)))
            real[rows] = np.arange(length) < sizes[:, None]
            tokens[real & (shelves == shelf)[:, None]] = np.concatenate(pieces)
        return tokens.reshape(*ids.shape, length), real.reshape(*ids.shape, length)
