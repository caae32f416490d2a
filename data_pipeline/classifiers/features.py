"""A text as hashed words and word pairs, whatever its letter case and white space.

A punctuation mark or symbol is a word by itself, and so is each character of a script without spaces.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numba import njit

from data_pipeline.curation.characters import DIGIT, IDEOGRAPH, PUNCTUATION, SILENT, SPACE, kinds, mixed

BUCKETS = 1 << 20
_KIND_BITS = 3
_FACTOR = np.uint64(0x100000001B3)


@cache
def characters() -> np.ndarray:
    """By code point, that of its lower case, and below it the bits of its kind."""
    lower = np.arange(0x110000, dtype=np.uint32)
    lower[:0x20000] = [ord(chr(code).lower()[0]) for code in range(0x20000)]
    return lower << _KIND_BITS | kinds()


def scratch_for(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Room for `read` to work on any of these texts. Only the part that it fills takes memory."""
    most = np.diff(offsets).max() + 1
    return np.empty((most, 2), np.uint32), np.empty(most, np.int64)


@njit(cache=True, nogil=True)
def read(utf8: np.ndarray, at: int, end: int, characters: np.ndarray, scratch: tuple) -> tuple[int, int]:
    """Returns the number of words and a hash of them all.

    For each word, the scratch arrays get its bucket and that of the pair that it ends, and where it starts.
    """
    buckets, starts = scratch
    count, word, before, whole, in_word, last = 0, np.uint64(0), np.uint64(0), np.uint64(0), False, 0
    while True:
        start, character = at, 0
        if at < end:
            code, at = np.int64(utf8[np.uint64(at)]), at + 1
            if code >= 0x80:
                more = 1 + (code >= 0xE0) + (code >= 0xF0)
                code &= 0x3F >> more
                for _ in range(more):
                    code, at = code << 6 | utf8[at] & 0x3F, at + 1
            character = characters[np.uint64(code)]
        kind = character & ((1 << _KIND_BITS) - 1)
        if in_word and DIGIT <= kind < IDEOGRAPH:
            word = (word ^ np.uint64(character)) * _FACTOR
            continue
        if kind == SILENT or (kind == PUNCTUATION and character == last):  # A run of one mark counts once.
            continue
        if word:
            word = mixed(np.uint64(0), word)
            buckets[count, 0] = word % np.uint64(BUCKETS)
            buckets[count, 1] = mixed(before * np.uint64(3), word) % np.uint64(
                BUCKETS
            )  # Times 3, so that order counts.
            count, before, whole = count + 1, word, mixed(whole, word)
        starts[count] = start
        if start >= end:
            return count, np.int64(whole >> np.uint64(1))
        word = np.uint64(0) if kind == SPACE else np.uint64(character) * _FACTOR
        in_word, last = DIGIT <= kind < IDEOGRAPH, character


def spellings(text: str, wanted: np.ndarray) -> Iterator[tuple[int, str]]:
    """The bucket and the spelling of each word and pair whose bucket is true in `wanted`."""
    utf8 = text.encode()
    buckets, starts = scratch = scratch_for(np.array([0, len(utf8)]))
    count, _ = read(np.frombuffer(utf8, np.uint8), 0, len(utf8), characters(), scratch)
    for word, is_pair in np.argwhere(wanted[buckets[:count]]).tolist():
        if word >= is_pair:
            spelling = utf8[starts[word - is_pair] : starts[word + 1]].decode()
            yield int(buckets[word, is_pair]), " ".join(spelling.lower().split())
