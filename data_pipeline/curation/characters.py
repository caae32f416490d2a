"""What the signals know about characters."""

import unicodedata
from functools import cache

import numpy as np
from numba import njit

# Kinds from DIGIT on make up words. SILENT marks stand inside words: apostrophes, soft hyphens, zero-width joiners.
SPACE, PUNCTUATION, SILENT, DIGIT, LETTER, IDEOGRAPH, UNSPACED = range(7)

WORD = 3
"""Lengths are in thirds of a word. An IDEOGRAPH counts as a word, and an UNSPACED letter as a third of one."""

_IDEOGRAPHS = [(0x3005, 0x3008), (0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000)]
# Thai and Lao, Burmese, Khmer, kana.
_UNSPACED = [(0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3100), (0xFF66, 0xFFA0)]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@njit(cache=True)
def mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    """The hash of a sequence, from the hash of its start and its last value. `xxhash` cannot be called from numba."""
    state = (state + value + np.uint64(1)) * _MULTIPLIER
    return state ^ (state >> np.uint64(32))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32"), np.uint32, offset=4)  # After the byte-order mark.


@cache
def kinds() -> np.ndarray:
    """By code point."""
    by_category = {"L": LETTER, "M": LETTER, "N": DIGIT}
    table = np.full(0x110000, PUNCTUATION, np.uint8)
    for code, character in enumerate(map(chr, range(0x20000))):
        category = unicodedata.category(character)
        if character.isspace():
            table[code] = SPACE
        else:
            table[code] = SILENT if category == "Cf" else by_category.get(category[0], PUNCTUATION)
    table[[*b"'", 0x2019, 0x2BC, *range(0xFE00, 0xFE10)]] = SILENT
    for start, stop in _IDEOGRAPHS:
        table[start:stop] = IDEOGRAPH
    for start, stop in _UNSPACED:
        table[start:stop][table[start:stop] == LETTER] = UNSPACED
    return table


@cache
def symbols() -> np.ndarray:
    """By code point, whether it is an operator, a currency sign, an emoji, a Braille cell or the like.

    Accents that stand alone are not, since people type them for quotation marks.
    """
    table = np.zeros(0x110000, bool)
    table[:0x20000] = [unicodedata.category(chr(code)) in ("Sm", "Sc", "So") for code in range(0x20000)]
    table[[*b"#%&*/@\\^"]] = True
    return table
