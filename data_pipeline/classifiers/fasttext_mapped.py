"""fastText's prediction with a plain model, from the mapped file.

It adds the same float32 numbers in the same order as fastText, so that even a long text's rounding errors are the same.
"""

import math
import mmap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from data_pipeline.classifiers.fasttext_file import AFTER_WORD, DICTIONARY, PREFIX, Layout
from data_pipeline.classifiers.utf8 import buffers

_STRIPPED = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Words are parted by fastText's white space and by Python's line breaks, three of which take several bytes.
_PART_OF_WORD, _GAP, _MAY_START_GAP = range(3)
_KINDS = np.zeros(256, np.uint8)
_KINDS[[*b" \t\0\n\r\v\f\x1c\x1d\x1e"]], _KINDS[[0xC2, 0xE2]] = _GAP, _MAY_START_GAP
_END, _PREFIX = (np.frombuffer(word.encode(), np.uint8) for word in ("</s>", PREFIX))
_FNV_START, _FNV_PRIME, _NGRAM_FACTOR = np.uint32(2166136261), np.uint32(16777619), np.uint64(116049371)
_ADDED = 1e-5


class MappedModel:
    def __init__(self, file: Path, layout: Layout, label: int):
        with file.open("rb") as stream:
            # Read in order and at once. Rows are wanted at random, which is slow from a disk or a network.
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            data = np.frombuffer(mmap.mmap(stream.fileno(), 0, flags, mmap.PROT_READ), np.uint8)

        def matrix(at: int, rows: int) -> np.ndarray:
            return np.frombuffer(data, np.float32, rows * layout.dimension, at).reshape(rows, layout.dimension)

        entries = layout.words + len(layout.labels)
        starts, slots = np.empty(entries + 1, np.int64), np.full(1 << (3 * entries // 2).bit_length(), -1, np.int32)
        _index(data, starts, slots, np.empty(entries, np.uint32))
        self._dictionary = data, starts, slots
        self._input = matrix(layout.input_at, layout.words + layout.buckets)
        self._output = matrix(layout.output_at, len(layout.labels))
        self._layout, self._label = layout, label

    def probabilities(self, texts: pa.ChunkedArray) -> np.ndarray:
        layout, probabilities, done = self._layout, np.empty(len(texts)), 0
        for utf8, offsets in buffers(pc.utf8_trim(texts, _STRIPPED)):
            most = np.diff(offsets).max() // 2 + 2  # Of words in a text, with its `</s>`.
            _predict(
                utf8,
                offsets,
                self._dictionary,
                (layout.words, layout.buckets, layout.longest_ngram, self._label),
                (self._input, self._output),
                (np.empty(most, np.int32), np.empty(most * layout.longest_ngram, np.uint32)),
                (np.empty(layout.dimension, np.float32), np.empty(len(layout.labels), np.float32)),
                probabilities[done:],
            )
            done += len(offsets) - 1
        return probabilities


@njit(cache=True)
def _hashed(state: np.uint32, byte: np.uint8) -> np.uint32:
    """FNV-1a, but of signed bytes."""
    return np.uint32((state ^ np.uint32(np.int8(byte))) * _FNV_PRIME)


@njit(cache=True)
def _index(data: np.ndarray, starts: np.ndarray, slots: np.ndarray, hashes: np.ndarray) -> None:
    """Notes where each entry of the dictionary starts, and fills a hash table with the entries' numbers."""
    at = starts[0] = DICTIONARY
    for entry in range(len(hashes)):
        state = _FNV_START
        while data[at]:
            state, at = _hashed(state, data[at]), at + 1
        at += AFTER_WORD
        hashes[entry], starts[entry + 1] = state, at
    for entry in range(len(hashes)):
        slot = hashes[entry] & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = entry


@njit(cache=True, nogil=True)
def _predict(
    utf8: np.ndarray,
    offsets: np.ndarray,
    dictionary: tuple,
    numbers: tuple,
    matrices: tuple,
    scratch: tuple,
    layers: tuple,
    probabilities: np.ndarray,
) -> None:
    (words, buckets, longest_ngram, label), (inputs, outputs) = numbers, matrices
    (hashes, rows), (hidden, logits) = scratch, layers
    for text in range(len(offsets) - 1):
        read, count = _read(utf8, offsets[text], offsets[text + 1], dictionary, words, hashes, rows)
        for first in range(read):
            state = np.uint64(np.int64(hashes[first]))
            for last in range(first + 1, min(first + longest_ngram, read)):
                state = state * _NGRAM_FACTOR + np.uint64(np.int64(hashes[last]))
                rows[count], count = words + np.int64(state % np.uint64(buckets)), count + 1
        probabilities[text] = _probability(rows[:count], inputs, outputs, label, hidden, logits) if count else 0.0


@njit(cache=True)
def _read(
    utf8: np.ndarray, at: int, end: int, dictionary: tuple, words: int, hashes: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Notes the hash of each word and the row of each known one, and returns how many there are of either."""
    read = known = 0
    while True:
        if at >= end:
            utf8, at, end = _END, 0, len(_END)
        start, state, gap = at, _FNV_START, 0
        while at < end:
            byte = utf8[np.uint64(at)]
            if _KINDS[byte] != _PART_OF_WORD:
                if _KINDS[byte] == _GAP:
                    gap = 1
                elif byte == 0xC2:
                    gap = 2 if utf8[at + 1] == 0x85 else 0
                elif utf8[at + 1] == 0x80 and 0xA8 <= utf8[at + 2] <= 0xA9:
                    gap = 3
                if gap:
                    break
            state, at = _hashed(state, byte), at + 1
        length, at = at - start, at + gap
        if not length:
            continue
        entry = _entry(dictionary, state, utf8, start, length)
        if 0 <= entry < words:
            hashes[read], rows[known], read, known = state, entry, read + 1, known + 1
        elif entry < 0 and not (length >= len(_PREFIX) and _same(_PREFIX, np.int64(0), utf8, start, len(_PREFIX))):
            hashes[read], read = state, read + 1
        if length == len(_END) and _same(_END, np.int64(0), utf8, start, length):
            return read, known


@njit(cache=True)
def _entry(dictionary: tuple, hashed: np.uint32, utf8: np.ndarray, start: int, length: int) -> int:
    """A word's number in the dictionary, or -1."""
    data, starts, slots = dictionary
    slot = hashed & (len(slots) - 1)
    while slots[slot] >= 0:
        at, after = starts[slots[slot]], starts[slots[slot] + 1]
        if after - at == length + AFTER_WORD and _same(data, at, utf8, start, length):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slots[slot]


@njit(cache=True)
def _same(one: np.ndarray, at: int, other: np.ndarray, other_at: int, length: int) -> bool:
    same = 0
    while same < length and one[np.uint64(at + same)] == other[np.uint64(other_at + same)]:
        same += 1
    return same == length


@njit(cache=True)
def _probability(
    rows: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, label: int, hidden: np.ndarray, logits: np.ndarray
) -> float:
    for column in range(len(hidden)):
        hidden[column] = 0
    for row in rows:
        for column in range(len(hidden)):
            hidden[column] += inputs[row, column]
    share, highest, total = np.float32(1 / len(rows)), np.float32(-np.inf), np.float32(0)
    for each in range(len(logits)):
        logit = np.float32(0)
        for column in range(len(hidden)):
            logit += outputs[each, column] * (hidden[column] * share)
        logits[each], highest = logit, max(highest, logit)
    for each in range(len(logits)):
        logits[each] = math.exp(logits[each] - highest)
        total += logits[each]
    return math.exp(np.float32(math.log(logits[label] / total + _ADDED)))
