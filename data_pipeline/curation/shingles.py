"""Hashes of a text's word n-grams, whatever its letter case, punctuation, spacing and Unicode form."""

import unicodedata

import numpy as np
from numba import njit

from data_pipeline.curation.characters import DIGIT, IDEOGRAPH, SILENT, UNSPACED, WORD, code_points, kinds, mixed


def shingles(text: str, words: int, *, or_whole: bool = False) -> np.ndarray:
    """A uint64 for each run of so many words. With `or_whole`, a text of fewer, but some, gives one."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return _shingles(code_points(plain), kinds(), words * WORD, or_whole)


@njit(cache=True)
def _shingles(codes: np.ndarray, kinds: np.ndarray, length: int, or_whole: bool) -> np.ndarray:
    hashes, lengths = np.empty(len(codes), np.uint64), np.empty(len(codes), np.uint8)
    count, in_word = 0, False
    for code in codes:
        kind = kinds[code]
        if kind < DIGIT:
            in_word &= kind == SILENT
        elif in_word and kind < IDEOGRAPH:
            hashes[count - 1] = mixed(hashes[count - 1], np.uint64(code))
        else:
            hashes[count], lengths[count] = mixed(np.uint64(0), np.uint64(code)), 1 if kind == UNSPACED else WORD
            count, in_word = count + 1, kind < IDEOGRAPH
    for start in range(count):
        state, covered, at = np.uint64(0), 0, start
        while covered < length and at < count:
            state, covered, at = mixed(state, hashes[at]), covered + lengths[at], at + 1
        if covered < length and (start or not or_whole):
            return hashes[:start].copy()
        hashes[start] = state
    return hashes[:count].copy()
