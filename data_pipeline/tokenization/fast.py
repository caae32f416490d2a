"""gigatoken, kept to the reference's ids and to a bounded amount of memory.

It must agree with the reference on hard cases when it is loaded, and on a sample of every column after that. The two
know different versions of Unicode, so each character is also tried when first seen, and `disputed_rows` names the texts
with one that they treat differently.
"""

import os
from collections.abc import Callable
from typing import Any

import loky
import numpy as np
import psutil

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.arrays import from_bytes
from data_pipeline.tokenization.reference import Reference

# Shows whether a character counts as a letter, a digit, a space or a mark, in which case, and how it is normalized.
CHARACTER_CASE = "a_'s 1_11 .__.\n_  The_the A_B e_\u0301\u0323 e\u0301_"
# The reference is some 50 times slower, so it checks one part in this many: the first figure until it has seen enough.
SAMPLE_ONE_IN, LATER_ONE_IN = 500, 2500
SAMPLED_ENOUGH = 64 << 10
SAMPLE_DOCUMENTS = 16
# gigatoken remembers every word that it meets. It is loaded anew once a thread's share of memory has grown this much.
GROWTH_BYTES = 110 << 20
CHARACTERS_AT_ONCE = 200

Encode = Callable[[Ragged], Ragged]


class Disagreement(Exception):
    """gigatoken gave other ids than the reference. None of its output for this tokenizer can be trusted."""


def threads() -> int:
    """As many as gigatoken and `tokenizers` take. The workers of a pool are given one each."""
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
        # By code point. ASCII is among the hard cases.
        self._tried, self._disputed = np.zeros((2, 0x110000), bool)
        # By a character's first three bytes, so that most need no decoding.
        self._agreed = np.zeros(1 << 22, bool)

    def encode(self, utf8: Ragged) -> Ragged:
        ids = self._encode_unchecked(utf8)
        self._check_sample(utf8, ids)
        return ids

    def disputed_rows(self, utf8: Ragged) -> np.ndarray:
        starts = np.flatnonzero(utf8.values >= 0xC0)
        first, second, third = (utf8.values.take(starts + step, mode="clip").astype(np.int32) for step in range(3))
        keys = (first & 63) << 16 | second << 8 | third * (first >= 0xE0)
        doubtful = ~self._agreed[keys]
        starts, keys = starts[doubtful], keys[doubtful]
        points = _code_points(utf8.values, starts)
        untried = np.unique(points[~self._tried[points]])
        for at in range(0, len(untried), CHARACTERS_AT_ONCE):
            new = untried[at : at + CHARACTERS_AT_ONCE]
            cases = [CHARACTER_CASE.replace("_", chr(point)) for point in new]
            self._disputed[new[differing(self._encode_unchecked, self._reference, cases)]] = True
        self._tried[untried] = True
        disputed = self._disputed[points]
        self._agreed[keys[~disputed & (points <= 0xFFFF)]] = True
        return np.unique(np.searchsorted(utf8.offsets, starts[disputed], "right") - 1)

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


def _code_points(utf8: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of the characters beyond ASCII that begin at `starts`."""
    steps = np.arange(4)
    used = steps < np.searchsorted([0, 0xC0, 0xE0, 0xF0], utf8[starts], "right")[:, None]
    return np.frombuffer(utf8[(starts[:, None] + steps)[used]].tobytes().decode().encode("utf-32-le"), "<u4")


def _memory() -> int:
    return psutil.Process().memory_info().rss
