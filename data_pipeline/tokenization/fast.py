"""gigatoken, kept to the reference's ids and to a bounded amount of memory.

It must agree with the reference on hard cases when it is loaded, and on a sample of every column after that. The two
know different versions of Unicode, and a vocabulary may lack some bytes, so each character is also tried when first
seen, and `disputed_rows` names the texts with one that they treat differently.
"""

import os
import string
from typing import Any

import numpy as np

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.arrays import from_bytes
from data_pipeline.tokenization.interface import Encode, Reference

# Shows whether a character counts as a letter, a digit, a space or a mark, in which case, and how it is normalized.
CHARACTER_CASE = "a_'s 1_11 .__.\n_  The_the A_B e_\u0301\u0323 e\u0301_"
# The reference is some 50 times slower, so it checks one part in this many: the first figure until it has seen enough.
SAMPLE_ONE_IN, LATER_ONE_IN = 500, 2500
SAMPLED_ENOUGH = 64 << 10
SAMPLE_DOCUMENTS = 16
# gigatoken remembers every word that it meets. It is loaded anew once a thread's share of memory has grown this much.
GROWTH_BYTES = 110 << 20
CHARACTERS_AT_ONCE = 200


class Disagreement(Exception):
    """gigatoken gave other ids than the reference. None of its output for this tokenizer can be trusted."""


def threads() -> int:
    """The number of threads that gigatoken and `tokenizers` take. The workers of a pool are given one each."""
    import loky

    return int(os.environ.get("RAYON_NUM_THREADS") or 0) or loky.cpu_count()


def encode_with(tokenizer: Any, dtype: str, utf8: Ragged) -> Ragged:
    import awkward

    content = awkward.contents.NumpyArray(utf8.values, parameters={"__array__": "byte"})
    texts = awkward.contents.ListOffsetArray(
        awkward.index.Index64(utf8.offsets), content, parameters={"__array__": "bytestring"}
    )
    layout = tokenizer.encode_batch(awkward.Array(texts), parallel=threads() > 1).layout
    return Ragged(layout.content.data.astype(dtype), np.asarray(layout.offsets.data, np.int64))


def differing(encode: Encode, reference: Reference, texts: list[str]) -> list[int]:
    """The texts to which `encode` gives other ids than the reference."""
    ids, expected = encode(from_bytes([text.encode() for text in texts])), reference.encode(texts)
    return [row for row in range(len(texts)) if ids[row].tobytes() != expected[row].tobytes()]


class Fast:
    def __init__(self, encode: Encode, reference: Reference) -> None:
        self._encode: Encode | None = encode
        self._reference = reference
        self._ceiling, self._sampled = _memory() + GROWTH_BYTES * threads(), 0
        # By code point.
        self._tried, self._disputed = np.zeros((2, 0x110000), bool)
        # By the three bytes from a character's start, so that most need no decoding.
        self._agreed = np.zeros(1 << 22, bool)
        self._try(np.arange(0x80))
        self._ascii = np.flatnonzero(self._disputed[:0x80]).tolist()

    def encode(self, utf8: Ragged) -> Ragged:
        ids = self._encode_unchecked(utf8)
        self._check_sample(utf8, ids)
        return ids

    def agrees_on(self, texts: list[str]) -> bool:
        """Leaves out texts with a disputed control character. Any other disputed ASCII would be in too many texts."""
        disputed = set(map(chr, self._ascii))
        usual = list(filter(disputed.isdisjoint, texts))
        return disputed.isdisjoint(string.printable) and not differing(self._encode_unchecked, self._reference, usual)

    def disputed_rows(self, utf8: Ragged) -> np.ndarray:
        places = self._disputed_characters(utf8.values)
        if self._ascii:
            low = np.flatnonzero(utf8.values <= self._ascii[-1])
            places = np.concatenate([places, low[self._disputed[utf8.values[low]]]])
        return np.unique(np.searchsorted(utf8.offsets, places, "right") - 1)

    def _disputed_characters(self, utf8: np.ndarray) -> np.ndarray:
        """Where those beyond ASCII start."""
        starts = np.flatnonzero(utf8 >= 0xC0)
        quads = quads_at(utf8, starts)
        doubtful = np.flatnonzero(~self._agreed.take(quads >> 8 & 0x3FFFFF))
        starts, quads = starts[doubtful], quads[doubtful]
        points = code_points(quads)
        self._try(np.unique(points[~self._tried[points]]))
        disputed = self._disputed[points]
        self._agreed[quads[~disputed & (points <= 0xFFFF)] >> 8 & 0x3FFFFF] = True
        return starts[disputed]

    def _try(self, points: np.ndarray) -> None:
        for at in range(0, len(points), CHARACTERS_AT_ONCE):
            new = points[at : at + CHARACTERS_AT_ONCE]
            cases = [CHARACTER_CASE.replace("_", chr(point)) for point in new]
            self._disputed[new[differing(self._encode_unchecked, self._reference, cases)]] = True
        self._tried[points] = True

    def _encode_unchecked(self, utf8: Ragged) -> Ragged:
        if _memory() > self._ceiling:
            self._encode = None  # Freed before the next is loaded.
            self._encode = self._reference.load_gigatoken()
            # It rises only if something else has taken the room.
            self._ceiling = max(self._ceiling, _memory() + GROWTH_BYTES * threads() // 2)
        assert self._encode
        return self._encode(utf8)

    def _check_sample(self, utf8: Ragged, ids: Ragged) -> None:
        """Documents spread evenly over the column: whole where short, else a stretch of them encoded anew."""
        size = max(len(utf8.values) // (SAMPLE_ONE_IN if self._sampled < SAMPLED_ENOUGH else LATER_ONE_IN), 512)
        self._sampled += size
        rows = np.unique(np.linspace(0, len(utf8) - 1, min(len(utf8), SAMPLE_DOCUMENTS, size // 512), dtype=int))
        share = size // max(len(rows), 1)
        texts = [utf8[row][:share].tobytes().decode(errors="ignore") for row in rows]
        anew, expected = self._encode_unchecked(from_bytes([t.encode() for t in texts])), self._reference.encode(texts)
        for number, row in enumerate(rows):
            if not np.array_equal(ids[row] if len(utf8[row]) <= share else anew[number], expected[number]):
                raise Disagreement(f"gigatoken and the tokenizer's own library differ on {texts[number][:60]!r}")


def quads_at(utf8: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The four bytes from each of `starts`, as one number."""
    return np.ndarray(len(utf8), ">u4", np.append(utf8, np.zeros(3, np.uint8)), strides=1)[starts]


def code_points(quads: np.ndarray) -> np.ndarray:
    """The code points of characters beyond ASCII, each given as the four bytes from its start."""
    widths = 2 + (quads >= 0xE0 << 24).astype(np.uint32) + (quads >= 0xF0 << 24)
    bits = (quads >> 24 & 0x7F >> widths) << 18 | quads >> 4 & 0x3F000 | quads >> 2 & 0xFC0 | quads & 0x3F
    return bits >> 6 * (4 - widths)


def _memory() -> int:
    import psutil

    return psutil.Process().memory_info().rss
