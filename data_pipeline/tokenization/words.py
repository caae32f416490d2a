"""Encodes each distinct word once, for tokenizers that gigatoken refuses.

Text is cut before a space that follows a letter or other visible ASCII and, for some tokenizers, before punctuation or
a line feed that follows an ASCII letter or digit, or before a Chinese character. A tokenizer's definition must show
that no id depends on anything across such a cut, so the ids are the reference's own.
"""

import functools
import string
import unicodedata
from itertools import pairwise

import numpy as np

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.arrays import from_bytes, gathered, joined, to_strings
from data_pipeline.tokenization.interface import Cuts, Reference

# What may stand for the text before a word: some tokenizers treat the start of a text differently.
CONTEXTS = ("", "x")
# Words that start with each kind of white space, which a tokenizer might strip from the start of a text.
WORD_STARTS = [f"a {space}b" for space in map(chr, range(0x3001)) if space.isspace()]
REMEMBERED_WORDS = 400_000
LONGEST_REMEMBERED = 32
# The reference is quicker when its results are few enough to stay in the processor's cache.
WORDS_AT_ONCE = 1000
# A normalizer joins these and a combining stroke into a symbol, which is no longer punctuation.
_COMPOSING = set("<=>")


def cuts_of(reference: Reference) -> Cuts | None:
    """The reference's own, less those that would touch a token that it parses."""
    if (cuts := reference.cuts()) is None:
        return None
    tokens = reference.parsed_tokens()
    # What follows a parsed token is encoded as the start of a text.
    uncut = cuts.not_after | {one for token in tokens for one, after in pairwise(f"{token} ") if after == " "}
    # A normalizer may make any other letter into such a letter.
    if any(map(str.isalpha, uncut)):
        return None
    spelled = "".join(tokens)
    return Cuts(uncut, cuts.before - set(spelled) - _COMPOSING, cuts.ideographs and spelled.isascii())


class Words:
    def __init__(self, reference: Reference, cuts: Cuts, context: str) -> None:
        self._reference, self._context = reference, context
        self._context_ids = reference.encode([context]).values
        self._ideographs = cuts.ideographs
        self._known: dict[bytes, bytes] = {}
        self._opens_word = _byte_table(cuts.before | {" "})
        self._before_sign = _byte_table(set(string.ascii_letters + string.digits) - cuts.not_after)
        self._before_space = _word_ends().copy()
        self._before_space[:256] &= ~_byte_table(cuts.not_after)

    def encode(self, utf8: Ragged) -> Ragged:
        is_edge = np.zeros(len(utf8.values) + 1, bool)
        is_edge[self._cuts(utf8.values)] = is_edge[utf8.offsets] = True
        if self._ideographs:  # Those from U+5000 to U+9FFF, which their first byte gives away.
            is_edge[:-1] |= (utf8.values >= 0xE5) & (utf8.values <= 0xE9)
        edges = np.flatnonzero(is_edge)
        words, firsts = Ragged(utf8.values, edges), np.searchsorted(edges, utf8.offsets)
        coded = words.to_arrow().dictionary_encode()
        rows = np.frombuffer(coded.indices.buffers()[1], np.int32, len(words)).astype(np.int64)
        table = self._look_up(coded.dictionary.to_pylist())
        # The first word of a text may look like a later one, which has the context before it.
        starts = firsts[:-1][utf8.lengths > 0]
        alike = starts[self._opens_word[utf8.values[edges[starts]]]]
        rows[alike] = len(table) + np.arange(len(alike))
        ids = gathered(joined([table, self._reference.encode(to_strings(gathered(words, alike)))]), rows)
        return Ragged(ids.values, ids.offsets[firsts])

    def _cuts(self, utf8: np.ndarray) -> np.ndarray:
        places = np.flatnonzero(self._opens_word.take(utf8[1:])) + 1
        is_space = utf8[places] == ord(" ")
        spaces, signs = places[is_space], places[~is_space]
        before = utf8[spaces - 1].astype(np.int32)
        wide = np.flatnonzero(before >= 0x80)
        last, second, third = (utf8.take(spaces[wide] - back, mode="clip").astype(np.int32) for back in (1, 2, 3))
        of_two, of_three = (second & 31) << 6 | last & 63, (third & 15) << 12 | (second & 63) << 6 | last & 63
        before[wide] = np.select([second >= 0xC0, third >= 0xE0], [of_two, of_three], 0)
        return np.concatenate([spaces[self._before_space[before]], signs[self._before_sign[utf8[signs - 1]]]])

    def _look_up(self, words: list[bytes]) -> Ragged:
        if len(self._known) > REMEMBERED_WORDS:
            self._known.clear()
        word_ids: list = list(map(self._known.get, words))
        missing = [row for row, ids in enumerate(word_ids) if ids is None]
        for at in range(0, len(missing), WORDS_AT_ONCE):
            rows = missing[at : at + WORDS_AT_ONCE]
            for row, ids in zip(rows, self._encode_new([words[row] for row in rows]), strict=True):
                word_ids[row] = ids
                if len(words[row]) <= LONGEST_REMEMBERED:
                    self._known[words[row]] = ids
        return from_bytes(word_ids, self._context_ids.dtype)

    def _encode_new(self, words: list[bytes]) -> list[bytes]:
        later = self._opens_word[[word[0] for word in words]].tolist()
        texts = [self._context * is_later + word.decode() for word, is_later in zip(words, later, strict=True)]
        encoded, skipped = self._reference.encode(texts).to_arrow().to_pylist(), self._context_ids.nbytes
        return [ids[skipped * is_later :] for ids, is_later in zip(encoded, later, strict=True)]


def _byte_table(characters: set[str]) -> np.ndarray:
    return np.array([value < 0x80 and chr(value) in characters for value in range(256)])


@functools.cache
def _word_ends() -> np.ndarray:
    """By code point, up to 0xFFFF: the characters that no normalizer drops or turns into a space."""
    characters = map(chr, range(0x10000))
    return np.array(["!" <= c <= "~" or (c.isalpha() and unicodedata.is_normalized("NFKC", c)) for c in characters])
