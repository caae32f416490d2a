"""The `Digits` step of a `tokenizer.json`, which gigatoken lacks. SmolLM2 and StarCoder start with it.

The steps after it see each piece alone. So texts are cut where it would cut them, and encoded as so many short texts.
"""

import functools

import numpy as np
from tokenizers.pre_tokenizers import Digits

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.fast import code_points, quads_at
from data_pipeline.tokenization.interface import Encode

# Unicode has no number beyond its first two planes.
_LAST_POINT = 0x1FFFF


def encode_between_digits(encode: Encode, utf8: Ragged) -> Ragged:
    """The ids of each text, with every digit in it given to `encode` alone."""
    values = utf8.values
    plain = np.flatnonzero(values - np.uint8(ord("0")) < 10)
    leads = np.flatnonzero(values >= 0xC0)
    points = code_points(quads_at(values, leads))
    is_digit = _digits().take(points, mode="clip")
    wide, points = leads[is_digit], points[is_digit]
    wide_ends = wide + 2 + (points >= 0x800) + (points >= 0x10000)
    is_edge = np.zeros(len(values) + 1, bool)
    is_edge[np.concatenate([utf8.offsets, plain, plain + 1, wide, wide_ends])] = True
    edges = np.flatnonzero(is_edge)
    ids = encode(Ragged(values, edges))
    return Ragged(ids.values, ids.offsets[np.searchsorted(edges, utf8.offsets)])


def has_digit(text: str) -> bool:
    return bool(_digits().take(list(map(ord, text)), mode="clip").any())


@functools.cache
def _digits() -> np.ndarray:
    """By code point. The library is asked, since Python may know another version of Unicode."""
    points = np.r_[:0xD800, 0xE000 : _LAST_POINT + 1]
    pieces = Digits(individual_digits=True).pre_tokenize_str("x".join(map(chr, points)) + "x")
    table = np.zeros(_LAST_POINT + 1, bool)
    table[[ord(piece) for piece, _ in pieces if len(piece) == 1 and piece != "x"]] = True
    return table
