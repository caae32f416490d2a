"""fastText's prediction with a plain model, from the mapped file.

It adds the same float32 numbers in the same order as fastText, so that even a long text's rounding errors are the same.
Most of its time would go in waiting for memory, so each pass over a text asks ahead for what it or the next will read.
"""

import math
import mmap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from data_pipeline.classifiers.fasttext_file import AFTER_WORD, DICTIONARY, PREFIX, Layout
from data_pipeline.classifiers.prefetch import prefetch
from data_pipeline.classifiers.utf8 import buffers

_STRIPPED = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Words are parted by fastText's white space and by Python's line breaks, three of which take several bytes.
_GAP, _MAY_START_GAP = 1, 2
_KINDS = np.zeros(256, np.int8)
_KINDS[[*b" \t\0\n\r\v\f\x1c\x1d\x1e"]], _KINDS[[0xC2, 0xE2]] = _GAP, _MAY_START_GAP
_END, _PREFIX = (np.frombuffer(word.encode(), np.uint8) for word in ("</s>", PREFIX))
# A word's hash is FNV-1a, but of signed bytes.
_FNV_START, _FNV_PRIME, _NGRAM_FACTOR = np.uint32(2166136261), np.uint32(16777619), np.uint64(116049371)
_ADDED = 1e-5
_ROWS_AHEAD, _CACHE_LINE = 8, 64
# For what only compiled code calls. It compiles sooner without a way in from Python.
_part = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]


class MappedModel:
    def __init__(self, file: Path, layout: Layout, label: int):
        with file.open("rb") as stream:
            # Read in order and at once. Rows are wanted at random, which is slow from a disk or a network.
            flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
            data = np.frombuffer(mmap.mmap(stream.fileno(), 0, flags, mmap.PROT_READ), np.uint8)

        def matrix(at: int, rows: int) -> np.ndarray:
            return np.frombuffer(data, np.float32, rows * layout.dimension, at).reshape(rows, layout.dimension)

        entries = layout.words + len(layout.labels)
        starts, slots = np.empty(entries + 1, np.int64), np.zeros(1 << (3 * entries // 2).bit_length(), np.uint32)
        _index(data, starts, slots, np.empty(entries, np.uint32))
        self._dictionary = data, starts, slots
        self._matrices = (
            matrix(layout.input_at, layout.words + layout.buckets),
            matrix(layout.output_at, len(layout.labels)),
        )
        self._layout, self._label = layout, label

    def probabilities(self, texts: pa.ChunkedArray) -> np.ndarray:
        layout, probabilities, done = self._layout, np.empty(len(texts)), 0
        # The space after `</s>` ends it as it ends any word.
        ending, nothing = (pa.scalar(text, pa.large_string()) for text in (" </s> ", ""))
        lines = pc.binary_join_element_wise(pc.utf8_trim(texts, _STRIPPED).cast(pa.large_string()), ending, nothing)
        for utf8, offsets in buffers(lines):
            most = np.diff(offsets).max() // 2  # Of words in a text. Only the part that they fill takes memory.
            _predict(
                utf8,
                offsets,
                self._dictionary,
                self._matrices,
                (layout.words, layout.longest_ngram, self._label),
                (
                    np.empty(most, np.uint32),
                    np.empty((most, 2), np.int64),
                    np.empty(most * layout.longest_ngram, np.uint32),
                ),
                (np.empty(layout.dimension, np.float32), np.empty(len(layout.labels), np.float32)),
                probabilities[done:],
            )
            done += len(offsets) - 1
        return probabilities


@njit(cache=True)
def _index(data: np.ndarray, starts: np.ndarray, slots: np.ndarray, hashes: np.ndarray) -> None:
    """Notes where each entry of the dictionary starts, and fills a hash table.

    The low bits of a word's hash choose its slot. The slot holds the other bits, and below them its number plus 1.
    """
    at = starts[0] = DICTIONARY
    for entry in range(len(hashes)):
        state = _FNV_START
        while data[at]:
            state, at = np.uint32((state ^ np.uint32(np.int8(data[at]))) * _FNV_PRIME), at + 1
        at += AFTER_WORD
        hashes[entry], starts[entry + 1] = state, at
    low = len(slots) - 1
    for entry in range(len(hashes)):
        slot = hashes[entry] & low
        while slots[slot]:
            slot = (slot + 1) & low
        slots[slot] = hashes[entry] & ~low | entry + 1


@njit(cache=True, nogil=True)
def _predict(
    utf8: np.ndarray,
    offsets: np.ndarray,
    dictionary: tuple,
    matrices: tuple,
    numbers: tuple,
    scratch: tuple,
    layers: tuple,
    probabilities: np.ndarray,
) -> None:
    (words, longest_ngram, label), (hashes, spans, rows) = numbers, scratch
    buckets = np.uint64(len(matrices[0]) - words)
    for text in range(len(offsets) - 1):
        read = _cut(utf8, offsets[text], dictionary[2], hashes, spans)
        read, count = _look_up(utf8, read, dictionary, words, scratch)
        for first in range(read):
            state = np.uint64(np.int32(hashes[first]))
            for last in range(first + 1, first + longest_ngram):
                if last < read:
                    state = state * _NGRAM_FACTOR + np.uint64(np.int32(hashes[last]))
                    rows[count], count = words + np.int64(state % buckets), count + 1
        probabilities[text] = _probability(rows, count, matrices, label, layers) if count else 0.0


@_part
def _same(one: np.ndarray, at: int, other: np.ndarray, other_at: int, length: int) -> bool:
    same = 0
    while same < length and one[np.uint64(at + same)] == other[np.uint64(other_at + same)]:
        same += 1
    return same == length


@_part
def _cut(utf8: np.ndarray, at: int, slots: np.ndarray, hashes: np.ndarray, spans: np.ndarray) -> int:
    """Notes the hash, start and length of each word up to the first `</s>`, and returns their number."""
    count, start, state = 0, at, _FNV_START
    while True:
        byte = utf8[np.uint64(at)]
        gap = _KINDS[byte]
        if gap == _MAY_START_GAP:
            if byte == 0xC2:
                gap = 2 if utf8[at + 1] == 0x85 else 0
            else:
                gap = 3 if utf8[at + 1] == 0x80 and 0xA8 <= utf8[at + 2] <= 0xA9 else 0
        if not gap:
            state, at = np.uint32((state ^ np.uint32(np.int8(byte))) * _FNV_PRIME), at + 1
            continue
        if at > start:
            prefetch(slots, 4 * (state & (len(slots) - 1)))
            hashes[count], spans[count, 0], spans[count, 1], count = state, start, at - start, count + 1
            if utf8[start] == _END[0] and at - start == len(_END) and _same(utf8, start, _END, np.int64(0), len(_END)):
                return count
        start, at, state = at + gap, at + gap, _FNV_START


@_part
def _look_up(utf8: np.ndarray, count: int, dictionary: tuple, words: int, scratch: tuple) -> tuple[int, int]:
    """Drops the hashes of labels, and notes the rows of known words. Returns how many there are of either."""
    (data, starts, slots), (hashes, spans, rows) = dictionary, scratch
    low, kept, known = len(slots) - 1, 0, 0
    for word in range(count):
        hashed, start, length = hashes[word], spans[word, 0], spans[word, 1]
        slot = hashed & low
        while True:
            entry = (slots[slot] & low) - 1
            if entry < 0:
                is_label = length >= len(_PREFIX) and _same(utf8, start, _PREFIX, np.int64(0), len(_PREFIX))
                break
            may_be = slots[slot] ^ hashed <= low and starts[entry + 1] - starts[entry] == length + AFTER_WORD
            if may_be and _same(utf8, start, data, starts[entry], length):
                is_label = entry >= words
                break
            slot = (slot + 1) & low
        if not is_label:
            hashes[kept], kept = hashed, kept + 1
            rows[known], known = entry, known + (entry >= 0)
    return kept, known


@_part
def _probability(rows: np.ndarray, count: int, matrices: tuple, label: int, layers: tuple) -> float:
    (inputs, outputs), (hidden, logits) = matrices, layers
    width = 4 * len(hidden)
    for column in range(len(hidden)):
        hidden[column] = 0
    for at in range(count):
        if at + _ROWS_AHEAD < count:
            ahead = rows[at + _ROWS_AHEAD] * width
            for line in range(width // _CACHE_LINE + 2):
                prefetch(inputs, ahead + line * _CACHE_LINE)
        row = rows[at]
        for column in range(len(hidden)):
            hidden[column] += inputs[row, column]
    share, highest, total = np.float32(1 / count), np.float32(-np.inf), np.float32(0)
    for each in range(len(logits)):
        logit = np.float32(0)
        for column in range(len(hidden)):
            logit += outputs[each, column] * (hidden[column] * share)
        logits[each], highest = logit, logit if logit > highest else highest
    for each in range(len(logits)):
        logits[each] = math.exp(logits[each] - highest)
        total += logits[each]
    return math.exp(np.float32(math.log(logits[label] / total + _ADDED)))
