"""Encodes a column of text into arrays, with no BOS or EOD.

gigatoken does the work where it accepts the tokenizer and agrees with the reference: on hard cases when it is loaded,
and on a sample of every column after that. The two know different versions of Unicode, so each character is also tried
when first seen, and a document with one that they treat differently goes to the reference.
"""

import itertools
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.tokenization.reference import Reference
from data_pipeline.tokenization.spec import TokenizerSpec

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
# Shows whether a character counts as a letter, a digit, a space or a mark, in which case, and how it is normalized.
CHARACTER_CASE = "a_'s 1_11 .__.\n_  The_the A_B e_\u0301\u0323 e\u0301_"
# The reference is some 50 times slower, so it checks one part in this many.
SAMPLE_ONE_IN = 500
SAMPLE_DOCUMENTS = 16
# The reference holds about 100 bytes for each byte of text while it works.
REFERENCE_BYTES = 1 << 20


class Disagreement(Exception):
    """gigatoken gave other ids than the reference. None of its output for this tokenizer can be trusted."""


class Encoder:
    def __init__(self, spec: TokenizerSpec, *, allow_fast: bool = True) -> None:
        self._spec = spec
        self._reference = Reference(spec)
        self._fast: Any = self._load_fast() if allow_fast else None
        self._tried = np.zeros(0x110000, bool)
        self._disputed: list[str] = []

    @property
    def engine(self) -> str:
        return "tokenizers" if self._fast is None else "gigatoken"

    def encode(self, texts: pa.Array | pa.ChunkedArray) -> Ragged:
        """A null gives no ids."""
        texts = texts.fill_null("")
        utf8 = Ragged.from_arrow(texts, np.uint8)
        ids = self._encode_by_reference(texts, utf8) if self._fast is None else self._encode_checked(texts, utf8)
        return _without_trailing(ids, self._spec.eod) if self._spec.parse_special_tokens else ids

    def _encode_checked(self, texts: pa.Array | pa.ChunkedArray, utf8: Ragged) -> Ragged:
        if not (disputed := self._disputed_among(utf8)):
            ids = self._encode_fast(self._fast, texts)
            self._check_sample(utf8, ids)
            return ids
        texts = utf8.to_arrow().cast(pa.large_string())
        aside = pc.match_substring_regex(texts, f"[{disputed}]")
        usual, unusual = pc.if_else(aside, "", texts), texts.filter(aside)
        ids = self._encode_checked(usual, Ragged.from_arrow(usual, np.uint8))
        others = self._encode_by_reference(unusual, Ragged.from_arrow(unusual, np.uint8))
        return Ragged.from_arrow(pc.replace_with_mask(ids.to_arrow(), aside, others.to_arrow()), self._spec.dtype)

    def _disputed_among(self, utf8: Ragged) -> str:
        """The characters in these texts on which the engines differ."""
        beyond_ascii = utf8.values[utf8.values >= 0x80].tobytes().decode()
        points = np.frombuffer(beyond_ascii.encode("utf-32-le"), "<u4")
        if new := [chr(point) for point in np.unique(points[~self._tried[points]])]:
            cases = [CHARACTER_CASE.replace("_", character) for character in new]
            ids, expected = self._encode_fast(self._fast, pa.array(cases)), self._reference.encode(cases)
            self._disputed += [character for row, character in enumerate(new) if ids[row].tolist() != expected[row]]
            self._tried[points] = True
        return "".join(character for character in self._disputed if character in beyond_ascii)

    def _encode_fast(self, fast: Any, texts: pa.Array | pa.ChunkedArray) -> Ragged:
        layout = fast.encode_batch(texts.cast(pa.large_binary()).to_pylist()).layout
        return Ragged(layout.content.data.astype(self._spec.dtype), np.asarray(layout.offsets.data, np.int64))

    def _encode_by_reference(self, texts: pa.Array | pa.ChunkedArray, utf8: Ragged) -> Ragged:
        edges = [0, *(np.flatnonzero(np.diff(utf8.offsets[:-1] // REFERENCE_BYTES)) + 1), len(texts)]
        parts = [
            Ragged.from_lists(self._reference.encode(texts[start:stop].to_pylist()), self._spec.dtype)
            for start, stop in itertools.pairwise(edges)
        ]
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def _load_fast(self) -> Any:
        if self._spec.definition is None:
            return None
        import gigatoken

        definition = msgspec.json.decode(self._spec.definition)
        added = definition["added_tokens"]
        cases = [*HARD_CASES, *(f"a{token['content']} b {token['content']}" for token in added[:2000])]
        if not self._spec.parse_special_tokens:
            definition["added_tokens"] = [token for token in added if not token["special"]]
        try:
            fast = gigatoken.Tokenizer.from_json(msgspec.json.encode(definition))
        except (RuntimeError, ValueError):
            return None
        ids = self._encode_fast(fast, pa.array(cases))
        return fast if [ids[row].tolist() for row in range(len(ids))] == self._reference.encode(cases) else None

    def _check_sample(self, utf8: Ragged, ids: Ragged) -> None:
        """Documents spread evenly over the column: whole where short, else a stretch of them encoded anew."""
        size = max(len(utf8.values) // SAMPLE_ONE_IN, 512)
        rows = np.unique(np.linspace(0, len(utf8) - 1, min(len(utf8), SAMPLE_DOCUMENTS, size // 512), dtype=int))
        share = size // max(len(rows), 1)
        texts = [utf8[row][:share].tobytes().decode(errors="ignore") for row in rows]
        for row, text, expected in zip(rows, texts, self._reference.encode(texts), strict=True):
            got = ids[row] if len(utf8[row]) <= share else self._fast.encode(text)
            if got.tolist() != expected:
                raise Disagreement(f"gigatoken and tokenizers differ on {text[:60]!r}")


def _without_trailing(ids: Ragged, eod: int | None) -> Ragged:
    """A text that spells out its own end must not get a second one."""
    keep, lengths = np.ones(len(ids.values), bool), ids.lengths
    rows = np.flatnonzero(lengths)
    while len(rows := rows[ids.values[ids.offsets[rows] + lengths[rows] - 1] == eod]):
        lengths[rows] -= 1
        keep[ids.offsets[rows] + lengths[rows]] = False
        rows = rows[lengths[rows] > 0]
    return Ragged(ids.values[keep], offsets_of(lengths))
