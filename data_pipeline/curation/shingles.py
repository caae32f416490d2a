"""Hashes of a text's word n-grams, whatever its letter case, punctuation, spacing and Unicode form."""

import unicodedata
from functools import cache

import numpy as np
import xxhash
from numba import njit

from data_pipeline.curation.characters import (
    DIGIT,
    IDEOGRAPH,
    PUNCTUATION,
    SILENT,
    UNSPACED,
    WORD,
    code_points,
    kinds,
    mixed,
    symbols,
)

# Symbols count fully at the first number of each pair, and not at all at the second.
SHORT = (250, 1000)
"""In letters and digits."""
DENSE = (1 / 3, 1 / 10)
"""In symbols for each letter or digit."""
FEWEST_DRAWN = 10
"""A text with more marks than this, and than letters and digits, is a drawing. A run of one mark counts once."""
_HYPHEN, _BANG, _EQUALS = b"-!="
_MINUS, _NOT = map(ord, "−¬")


def shingles(text: str, words: int) -> np.ndarray:
    """A uint64 for each run of so many words. Symbols are ignored, as punctuation is."""
    return _shingles(code_points(_plain(text)), kinds(), words * WORD, False)


def shingles_with_symbols(text: str, words: int) -> np.ndarray:
    """A uint64 for each run of so many words, or one for a text of fewer. A symbol may count as a word.

    It does in a text that is short or dense with symbols, where `a + b` is not `a * b`. In long prose it does not,
    since there it is mostly markup. A text in between takes some n-grams of each sort, chosen by their hashes, so
    that two copies on either side of a limit still share nearly all of them.

    A drawing has one hash for all of it, because any two mazes or Morse messages have the same runs of a few marks.
    """
    plain, length = _plain(text), words * WORD
    codes = code_points(plain)
    letters, marks, signs = _census(codes, kinds(), symbols())
    if marks > max(letters, FEWEST_DRAWN):
        return np.array([xxhash.xxh3_64_intdigest(" ".join(plain.split()).encode())], np.uint64)
    weight = max(_ramp(letters, *SHORT), _ramp(signs / (letters or 1), *DENSE))
    if weight <= 0:
        return _shingles(codes, kinds(), length, True)
    counting = _shingles(_with_signs(codes, kinds()), _kinds_with_symbols(), length, True)
    return counting if weight >= 1 else _blend(counting, _shingles(codes, kinds(), length, True), weight)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _ramp(value: float, one: float, zero: float) -> float:
    return (value - zero) / (one - zero)


@cache
def _kinds_with_symbols() -> np.ndarray:
    """A symbol is a word by itself, as an ideograph is."""
    return np.where(symbols(), np.uint8(IDEOGRAPH), kinds())


@njit(cache=True)
def _census(codes: np.ndarray, kinds: np.ndarray, symbols: np.ndarray) -> tuple[int, int, int]:
    """The letters and digits, the runs of one punctuation mark or symbol, and the runs of one symbol."""
    letters = marks = signs = last = 0
    for code in codes:
        letters += kinds[code] >= DIGIT
        if kinds[code] == PUNCTUATION and code != last:
            marks, signs = marks + 1, signs + symbols[code]
        last = code
    return letters, marks, signs


@njit(cache=True)
def _with_signs(codes: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Turns `-` and `!` into symbols where they are operators, as in `-1`, `!done` and `a != b`."""
    signed = codes.copy()
    for at in range(len(codes) - 1):
        if codes[at] == _HYPHEN or codes[at] == _BANG:
            opens = at == 0 or (kinds[codes[at - 1]] < DIGIT and codes[at - 1] != codes[at])
            if codes[at + 1] == _EQUALS or (opens and kinds[codes[at + 1]] >= DIGIT):
                signed[at] = _MINUS if codes[at] == _HYPHEN else _NOT
    return signed


@njit(cache=True)
def _blend(counting: np.ndarray, ignoring: np.ndarray, weight: float) -> np.ndarray:
    """An n-gram without a symbol is in both arrays, and so is taken from exactly one."""
    top, limit = np.uint64(48), weight * (1 << 16)  # MinHash draws on the other bits.
    return np.concatenate((counting[counting >> top < limit], ignoring[ignoring >> top >= limit]))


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
