"""Words and punctuation marks as the quality rules count them, and how their n-grams repeat.

Text is cut much as spaCy cuts English: punctuation stands apart from words, but URLs, numbers and names such as
`file.txt` stay whole. In scripts without spaces, a token is all that lies between two punctuation marks.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from data_pipeline.curation.characters import (
    DIGIT,
    IDEOGRAPH,
    LETTER,
    SILENT,
    SPACE,
    UNSPACED,
    WORD,
    code_points,
    kinds,
    mixed,
)

_JOINERS = tuple(b"._@&+,:")
_COLON, _SLASH = b":/"


class Tokens(NamedTuple):
    hashes: np.ndarray
    lengths: np.ndarray
    """In characters."""
    words: int
    """Tokens with a letter or digit. In scripts without spaces, one token may count as several."""
    word_characters: int
    alphabetic: int
    """Words with a letter."""
    marks: int
    """Tokens that are not words."""


def tokens_of(text: str) -> Tokens:
    return Tokens(*_tokens(code_points(text), kinds()))


@njit(cache=True)
def _tokens(codes: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, int, int, int]:
    hashes, lengths = np.empty(len(codes), np.uint64), np.empty(len(codes), np.int32)
    start = count = words = word_characters = alphabetic = marks = 0
    while start < len(codes):
        if kinds[codes[start]] == SPACE:
            start += 1
            continue
        stop = _end_of_token(codes, kinds, start)
        state, highest, unspaced = np.uint64(0), SPACE, 0
        for at in range(start, stop):
            kind = kinds[codes[at]]
            state, highest = mixed(state, np.uint64(codes[at])), max(highest, kind)
            unspaced += WORD if kind == IDEOGRAPH else 1 if kind == UNSPACED else 0
        hashes[count], lengths[count] = state, stop - start
        if highest < DIGIT:
            marks += 1
        else:
            weight = max(1, unspaced // WORD)
            words, word_characters = words + weight, word_characters + stop - start
            alphabetic += weight if highest >= LETTER else 0
        start, count = stop, count + 1
    return hashes[:count], lengths[:count], words, word_characters, alphabetic, marks


@njit(cache=True, inline="always")
def _end_of_token(codes: np.ndarray, kinds: np.ndarray, start: int) -> int:
    at, end, kind = start + 1, len(codes), kinds[codes[start]]
    is_clitic = kind == SILENT and start > 0 and kinds[codes[start - 1]] >= DIGIT  # The end of "it's".
    if kind < DIGIT and not is_clitic:
        while at < end and codes[at] == codes[start]:
            at += 1
        return at
    while at < end:
        if kinds[codes[at]] >= DIGIT or (at + 1 < end and kinds[codes[at + 1]] >= DIGIT and codes[at] in _JOINERS):
            at += 1
        elif at + 1 < end and codes[at] == _COLON and codes[at + 1] == _SLASH:
            while at < end and kinds[codes[at]] != SPACE:
                at += 1
        else:
            break
    return at


@njit(cache=True)
def repeated_characters(hashes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For n of 2 to 4, the characters in all occurrences of the commonest n-gram, with a space between its tokens.

    Then for n of 5 to 10, the characters in the n-grams that occurred before, none counted twice.
    """
    characters = np.zeros(9)
    size = 4
    while size < 1.5 * len(hashes):
        size *= 2
    # A hash table of where each n-gram first stands, and how often.
    grams, firsts, counts = hashes.copy(), np.empty(size, np.int32), np.empty(size, np.int32)
    for n in range(2, 11):
        counts[:] = 0
        most = earliest = resume = 0
        for at in range(len(hashes) - n + 1):
            gram = grams[at] = mixed(grams[at] * np.uint64(3), hashes[at + n - 1])  # Times 3, so that order counts.
            if at < resume:
                continue
            slot = np.int64(gram & np.uint64(size - 1))
            while counts[slot] and grams[firsts[slot]] != gram:
                slot = (slot + 1) & (size - 1)
            counts[slot] += 1
            if counts[slot] == 1:
                firsts[slot] = at
            elif n > 4:
                characters[n - 2] += lengths[at : at + n].sum()
                resume = at + n
            elif counts[slot] > most or (counts[slot] == most and firsts[slot] < earliest):
                most, earliest = counts[slot], firsts[slot]
                characters[n - 2] = most * (lengths[at : at + n].sum() + n - 1)
        if not characters[n - 2]:  # Then no longer n-gram repeats either.
            break
    return characters
