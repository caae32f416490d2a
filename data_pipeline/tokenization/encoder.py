"""Encodes a column of text into arrays, with no BOS or EOD, in the quickest way that gives the reference's ids.

That is gigatoken where it accepts the tokenizer; else the reference, on each distinct word or on whole texts.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.tokenization.arrays import gathered, joined, runs, to_strings
from data_pipeline.tokenization.fast import Disagreement, Fast, differing
from data_pipeline.tokenization.reference import load_reference
from data_pipeline.tokenization.spec import TokenizerSpec
from data_pipeline.tokenization.words import CONTEXTS, WORD_STARTS, Words, cuts_of

__all__ = ["Disagreement", "Encoder"]

HARD_CASES = (
    "",
    " ",
    "Hello world",
    "  two  spaces,\ttabs\t\t and a trailing one ",
    "\n\nlines\r\nof\rall\n \n kinds\n",
    "It's THEY'RE we'LL o'clock ’s 'Re ſ'ſ",
    "1 12 123 1234567890 3.14159 1,000 ٣٤٥ ½ ²",
    "caf\u00e9 cafe\u0301 \ufb01n \u212b \u0130stanbul STRA\u1e9eE",
    "中文，没有空格。日本語のテキスト 한국어 ไทยไม่มีช่องว่าง हिन्दी العربية",
    "👩\u200d👩\u200d👧 🇸🇪 \ufffd \ufeff \u200b\u00a0\u2003\u2028\u0085\u3000x \u2581word",
    "\x00\x01\x04\x1b[0m\x1c\x7f",
    "def f(x):\n        return x**2  # camelCaseHTTP snake_case a/b//c\n" + " " * 70 + "end",
    "a" * 300 + "!" * 100 + " " + "ab" * 200,
)
# The reference holds about 100 bytes for each byte of text while it works.
REFERENCE_BYTES = 1 << 20
# Cutting into words holds about 20.
WORDS_BYTES = 2 << 20
# In less text than this, too few words repeat.
WORTH_CUTTING = 1 << 16


class Encoder:
    def __init__(self, spec: TokenizerSpec, *, allow_fast: bool = True) -> None:
        self._spec = spec
        self._reference = load_reference(spec)
        self._cases = [*HARD_CASES, *(f"a{token} b {token}" for token in self._reference.parsed_tokens()[:2000])]
        encode = self._reference.load_gigatoken() if allow_fast else None
        fast = Fast(encode, self._reference) if encode else None
        self._fast = fast if fast and fast.agrees_on(self._cases) else None

    @property
    def engine(self) -> str:
        return self._spec.library if self._fast is None else "gigatoken"

    def encode(self, texts: pa.Array | pa.ChunkedArray) -> Ragged:
        """A null gives no ids."""
        utf8 = Ragged.from_arrow(texts.fill_null("") if texts.null_count else texts, np.uint8)
        ids = self._encode_by_reference(utf8) if self._fast is None else self._encode_fast(self._fast, utf8)
        ends = self._spec.parse_special_tokens and self._spec.eod is not None
        return _without_trailing(ids, self._spec.eod) if ends else ids

    def _encode_fast(self, fast: Fast, utf8: Ragged) -> Ragged:
        if not len(disputed := fast.disputed_rows(utf8)):
            return fast.encode(utf8)
        usual = np.delete(np.arange(len(utf8)), disputed)
        ids = joined([fast.encode(gathered(utf8, usual)), self._encode_by_reference(gathered(utf8, disputed))])
        return gathered(ids, np.argsort(np.concatenate([usual, disputed])))

    def _encode_by_reference(self, utf8: Ragged) -> Ragged:
        if len(utf8.values) < WORTH_CUTTING or self._words is None:
            return self._encode_whole(utf8)
        return joined([self._words.encode(run) for run in runs(utf8, WORDS_BYTES)])

    def _encode_whole(self, utf8: Ragged) -> Ragged:
        return joined([self._reference.encode(to_strings(run)) for run in runs(utf8, REFERENCE_BYTES)])

    @cached_property
    def _words(self) -> Words | None:
        cuts = cuts_of(self._reference)
        ways = (Words(self._reference, cuts, context) for context in CONTEXTS) if cuts else ()
        cases = self._cases + WORD_STARTS
        return next((words for words in ways if not differing(words.encode, self._reference, cases)), None)


def _without_trailing(ids: Ragged, eod: int | None) -> Ragged:
    """A text that spells out its own end must not get a second one."""
    keep, lengths = np.ones(len(ids.values), bool), ids.lengths
    rows = np.flatnonzero(lengths)
    while len(rows := rows[ids.values[ids.offsets[rows] + lengths[rows] - 1] == eod]):
        lengths[rows] -= 1
        keep[ids.offsets[rows] + lengths[rows]] = False
        rows = rows[lengths[rows] > 0]
    return Ragged(ids.values[keep], offsets_of(lengths))
