"""Random numbers that are a function of the seed and the document's text, so order and sharding do not matter."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from data_pipeline.store.spill import buckets_for, regrouped


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer: a one-to-one scramble of 64-bit integers."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def document_keys(hashes: np.ndarray, is_copy: np.ndarray) -> np.ndarray:
    """One 64-bit key for each document, from 64 bits of its text's hash. The n-th copy of a text has its own."""
    keys = hashes.copy()
    copies = np.flatnonzero(is_copy)
    copies = copies[np.argsort(hashes[copies], kind="stable")]
    nth = np.arange(1, len(copies) + 1) - np.searchsorted(hashes[copies], hashes[copies])
    keys[copies] ^= mix(nth.astype(np.uint64))
    return keys


def draw(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Uniform in [0, 1), and independent between purposes."""
    salt = np.uint64(xxhash.xxh3_64_intdigest(f"{purpose} {seed}".encode()))
    return (mix(keys ^ salt) >> np.uint64(11)) * 2.0**-53


def shuffled(rows: np.ndarray, keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """`rows` in random order; `keys` covers all rows."""
    return rows[np.argsort(draw(keys[rows], seed, purpose), kind="stable")]


def in_random_order(
    tables: Iterable[pa.Table], size: int, seed: int, purpose: str, scratch: Path | None
) -> Iterator[pa.Table]:
    """Shuffles rows by their column `key`. They take about `size` bytes and need not fit in memory."""
    count = buckets_for(size)
    pieces = (((draw(table["key"].to_numpy(), seed, purpose) * count).astype(np.int64), table) for table in tables)
    for _, bucket in regrouped(pieces, count, scratch):
        yield bucket.take(shuffled(np.arange(len(bucket)), bucket["key"].to_numpy(), seed, purpose))
