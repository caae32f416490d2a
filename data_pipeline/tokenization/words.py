"""Encodes each distinct word once, for tokenizers that gigatoken refuses.

Text is cut before a space that follows a letter or other visible ASCII. That is done only for a tokenizer whose
definition shows that no id depends on anything across such a cut, so the ids are the reference's own.
"""

import functools
import unicodedata
from itertools import pairwise

import numpy as np

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.arrays import from_bytes, gathered, joined, to_strings
from data_pipeline.tokenization.reference import Reference

# Stands for the text before a word: many tokenizers treat the start of a text differently.
CONTEXT = "x"
REMEMBERED_WORDS = 400_000
LONGEST_REMEMBERED = 32


def words_of(reference: Reference) -> "Words | None":
    """None if this tokenizer's words are not independent."""
    if (uncut := reference.joined_to_spaces()) is None:
        return None
    # What follows a parsed token is encoded as the start of a text.
    uncut |= {one for token in reference.parsed_tokens() for one, after in pairwise(f"{token} ") if after == " "}
    # A normalizer may make any other letter into such a letter.
    return None if any(map(str.isalpha, uncut)) else Words(reference, uncut)


class Words:
    def __init__(self, reference: Reference, uncut: set[str]) -> None:
        self._reference = reference
        self._ends_word = _word_ends().copy()
        self._ends_word[[ord(character) for character in uncut if character.isascii()]] = False
        self._context = reference.encode([CONTEXT]).values
        self._known: dict[bytes, bytes] = {}

    def encode(self, utf8: Ragged) -> Ragged:
        is_edge = np.zeros(len(utf8.values) + 1, bool)
        is_edge[self._cuts(utf8.values)] = is_edge[utf8.offsets] = True
        edges = np.flatnonzero(is_edge)
        words, firsts = Ragged(utf8.values, edges), np.searchsorted(edges, utf8.offsets)
        coded = words.to_arrow().dictionary_encode()
        rows = np.frombuffer(coded.indices.buffers()[1], np.int32, len(words)).astype(np.int64)
        table = self._look_up(coded.dictionary.to_pylist())
        # A text that starts with a space starts with what only looks like a later word.
        starts = firsts[:-1][utf8.lengths > 0]
        indented = starts[utf8.values[edges[starts]] == ord(" ")]
        rows[indented] = len(table) + np.arange(len(indented))
        ids = gathered(joined([table, self._reference.encode(to_strings(gathered(words, indented)))]), rows)
        return Ragged(ids.values, ids.offsets[firsts])

    def _cuts(self, utf8: np.ndarray) -> np.ndarray:
        spaces = np.flatnonzero(utf8[1:] == ord(" ")) + 1
        before = utf8[spaces - 1].astype(np.int32)
        wide = np.flatnonzero(before >= 0x80)
        last, second, third = (utf8.take(spaces[wide] - back, mode="clip").astype(np.int32) for back in (1, 2, 3))
        of_two, of_three = (second & 31) << 6 | last & 63, (third & 15) << 12 | (second & 63) << 6 | last & 63
        before[wide] = np.select([second >= 0xC0, third >= 0xE0], [of_two, of_three], 0)
        return spaces[self._ends_word[before]]

    def _look_up(self, words: list[bytes]) -> Ragged:
        if len(self._known) > REMEMBERED_WORDS:
            self._known.clear()
        found: list = list(map(self._known.get, words))
        missing = [row for row, ids in enumerate(found) if ids is None]
        texts = [words[row].decode() for row in missing]
        new = self._reference.encode([CONTEXT + text if text[0] == " " else text for text in texts])
        for row, text, ids in zip(missing, texts, new.to_arrow().to_pylist(), strict=True):
            found[row] = ids[self._context.nbytes :] if text[0] == " " else ids
            if len(text) <= LONGEST_REMEMBERED:
                self._known[words[row]] = found[row]
        return from_bytes(found, self._context.dtype)


@functools.cache
def _word_ends() -> np.ndarray:
    """By code point, up to 0xFFFF: the characters that no normalizer drops or turns into a space."""
    characters = map(chr, range(0x10000))
    return np.array(["!" <= c <= "~" or (c.isalpha() and unicodedata.is_normalized("NFKC", c)) for c in characters])
