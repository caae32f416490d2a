"""Megatron's rules for text: special tokens are parsed, and the tokenizer's own template goes around every piece."""

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.encoder import Encoder
from data_pipeline.tokenization.spec import TokenizerSpec


class MegatronTokenizer(msgspec.Struct, frozen=True):
    """Plain data, which workers can be given."""

    spec: TokenizerSpec
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()


class NotIds(Exception):
    """The NullTokenizer met a text that does not spell ids. Its arguments are the text's row and the cause."""


class MegatronEncoder:
    def __init__(self, tokenizer: MegatronTokenizer, *, allow_fast: bool = True) -> None:
        self._tokenizer, spec = tokenizer, tokenizer.spec
        # Without its EOD, the encoder leaves one that a text spells at its end, as Megatron does.
        endless = msgspec.structs.replace(spec, eod=None)
        self._encoder = None if spec.library == "integers" else Encoder(endless, allow_fast=allow_fast)

    def encode(self, texts: pa.Array) -> Ragged:
        """What `tokenize` gives in Megatron for each text. Raises Disagreement as Encoder does."""
        if self._encoder is None:
            return _integers(texts.to_pylist(), self._tokenizer.spec.dtype)
        ids, before, after = self._encoder.encode(texts), self._tokenizer.before, self._tokenizer.after
        if not (before or after):
            return ids
        places = np.repeat(np.stack([ids.offsets[:-1], ids.offsets[1:]], 1), [len(before), len(after)], 1)
        values = np.insert(ids.values, places.ravel(), np.tile([*before, *after], len(ids)))
        return Ragged(values, ids.offsets + np.arange(len(ids) + 1) * places.shape[1])


def _integers(texts: list[str], dtype: str) -> Ragged:
    sequences, largest = [], np.iinfo(dtype).max
    for row, text in enumerate(texts):
        try:
            sequences.append(ids := list(map(int, text.split())))
        except ValueError:
            raise NotIds(row, f"the NullTokenizer takes integers and spaces, not {text[:60]!r}") from None
        if ids and not 0 <= min(ids) <= max(ids) <= largest:
            raise NotIds(row, f"an id is not from 0 to {largest:,}; check --vocab-size")
    return Ragged.from_lists(sequences, dtype)
