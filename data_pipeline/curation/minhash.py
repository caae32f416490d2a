"""Signatures of a text's word 5-grams, in two halves.

The first is MinHash: two texts agree in each place with the chance of their Jaccard similarity, which finds candidates.
It is too coarse to judge them, since among thousands of pages of one template some always agree by luck. The second is
a one-permutation sketch, as large but nearly three times as exact. It deals the 5-grams into bins, and keeps two bits
of each bin: 0 if it is empty, else one of three marks, drawn by its least hash.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash
from numba import njit

from data_pipeline.curation.shingles import shingles_with_symbols
from data_pipeline.formats.ragged import Ragged

WORDS = 5
HASHES = 128
BINS = 1024
WIDTH = HASHES + BINS // 8
"""The width of a signature, in uint16."""

# Each pair gives a permutation of the 32-bit numbers: x * odd factor + term.
_FACTORS, _TERMS = (
    np.array([xxhash.xxh32_intdigest(bytes([number]), seed) | 1 for number in range(HASHES)], np.uint32)
    for seed in (0, 1)
)
_EMPTY = np.uint32(0xFFFFFFFF)
_LOW_BITS = np.uint64(0x5555555555555555)


def signatures(texts: Sequence[str]) -> np.ndarray:
    """uint16, shaped (texts, WIDTH). A text with neither word nor symbol gets zeros, which match nothing."""
    rows = np.zeros((len(texts), WIDTH), np.uint16)
    for text, signature in zip(texts, rows, strict=True):
        if len(hashes := shingles_with_symbols(text, WORDS)):
            _sign(hashes, _FACTORS, _TERMS, signature)
    return rows


def signature_column(texts: Sequence[str]) -> pa.Array:
    return Ragged(signatures(texts).ravel(), np.arange(len(texts) + 1) * WIDTH).to_arrow()


def from_column(column: pa.ChunkedArray) -> np.ndarray:
    return Ragged.from_arrow(column, np.uint16).values.reshape(-1, WIDTH)


def sketches_of(signatures: np.ndarray) -> np.ndarray:
    """The second halves, as uint64."""
    return signatures[:, HASHES:].view(np.uint64)


@njit(cache=True)
def similarity(a: np.ndarray, b: np.ndarray) -> float:
    """From two sketches: of the bins that either fills, the share that both fill with the same least hash."""
    either = both = differing = 0
    for at in range(len(a)):
        shared = _filled(a[at]) & _filled(b[at])
        either += _ones(_filled(a[at] | b[at]))
        both += _ones(shared)
        differing += _ones(_filled(a[at] ^ b[at]) & shared)
    return (both - 1.5 * differing) / either  # One in three of those that differ has the same mark by chance.


@njit(cache=True)
def _sign(hashes: np.ndarray, factors: np.ndarray, terms: np.ndarray, signature: np.ndarray) -> None:
    least, bins = np.full(HASHES, _EMPTY), np.full(BINS, _EMPTY)
    for shingle in hashes:
        value, at = np.uint32(shingle), (shingle >> np.uint64(32)) % np.uint64(BINS)
        bins[at] = min(bins[at], value)
        for place in range(HASHES):
            least[place] = min(least[place], np.uint32(value * factors[place] + terms[place]))
    for place in range(HASHES):
        signature[place] = least[place]  # The low half of each is enough to tell them apart.
    for at in range(BINS):
        if bins[at] != _EMPTY:
            signature[HASHES + at // 8] |= (1 + bins[at] % 3) << (at % 8 * 2)


@njit(cache=True)
def _filled(marks: np.uint64) -> np.uint64:
    """A bit for each of 32 marks that is not 0."""
    return (marks | marks >> np.uint64(1)) & _LOW_BITS


@njit(cache=True)
def _ones(bits: np.uint64) -> int:
    """The compiler makes one instruction of this loop."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count
