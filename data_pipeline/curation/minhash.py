"""MinHash signatures: the share of places in which two agree estimates the Jaccard similarity of their texts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash
from numba import njit

from data_pipeline.curation.shingles import shingles
from data_pipeline.formats.ragged import Ragged

WORDS = 5
HASHES = 128

# Each pair gives a permutation of the 32-bit numbers: x * odd factor + term.
_FACTORS, _TERMS = (
    np.array([xxhash.xxh32_intdigest(bytes([number]), seed) | 1 for number in range(HASHES)], np.uint32)
    for seed in (0, 1)
)


def signatures(texts: Sequence[str]) -> np.ndarray:
    """uint16, shaped (texts, HASHES). A text without a word gets zeros, which match nothing."""
    found = np.zeros((len(texts), HASHES), np.uint16)
    for row, text in enumerate(texts):
        if len(hashes := shingles(text, WORDS, or_whole=True)):
            found[row] = _least(hashes, _FACTORS, _TERMS)  # The low half of each is enough to tell them apart.
    return found


def signature_column(texts: Sequence[str]) -> pa.Array:
    return Ragged(signatures(texts).ravel(), np.arange(len(texts) + 1) * HASHES).to_arrow()


def from_column(column: pa.ChunkedArray) -> np.ndarray:
    return Ragged.from_arrow(column, np.uint16).values.reshape(-1, HASHES)


@njit(cache=True)
def _least(hashes: np.ndarray, factors: np.ndarray, terms: np.ndarray) -> np.ndarray:
    least = np.full(HASHES, 0xFFFFFFFF, np.uint32)
    for shingle in hashes:
        value = np.uint32(shingle)
        for place in range(HASHES):
            least[place] = min(least[place], np.uint32(value * factors[place] + terms[place]))
    return least
