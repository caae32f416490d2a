"""Turns texts into a classifier's windows, tokenizing no more of a text than is read.

A text is tokenized in stretches that end at a space between two words, where nearly every tokenizer starts afresh, so
the ids are those of the whole text. That is checked at load.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from data_pipeline.scoring.padded import Text
from data_pipeline.scoring.probe import PROBE_TEXT

_GAP = re.compile(r"(?<=\w) (?=\w)")
_SPANS_WORDS = re.compile("[A-Za-z0-9][ ▁Ġ]")
"""In a token, as SentencePiece and byte-level vocabularies spell it."""
_WORD = "a"
"""Stands before a stretch for the text so far, since tokenizers treat a text's start specially."""
_CHARACTERS_PER_TOKEN = 6
"""A first stretch of this many usually fills a window."""
_WHOLE_STRETCH = 1 << 16
"""Characters, where all of a text is read."""
_LONGEST_STRETCH = 1 << 18
"""Characters. A tokenizer takes some hundred bytes for each, so a stretch without a gap is cut here all the same."""
_CHARACTERS_AT_ONCE = 1 << 20


class Cutter:
    """Many threads may use it. It takes the tokenizer over."""

    def __init__(self, tokenizer: Any, window: int, whole: bool) -> None:
        """`window` includes the special tokens. `whole` is whether windows follow the first."""
        sample = tokenizer(_WORD, return_special_tokens_mask=True)
        own = np.flatnonzero(np.array(sample["special_tokens_mask"]) == 0)
        self._ids, self._types = np.array(sample["input_ids"]), np.array(sample.get("token_type_ids", [0]))
        self._before, self._after = own[0], own[-1] + 1
        self.special = len(self._ids) - len(own)
        """How many tokens of each window are not the text's."""
        self._room, self._whole = window - self.special, whole
        self._tokenizer, self._backend = tokenizer, _plain_backend(tokenizer)
        self._skipped = len(self._encode([_WORD])[0])
        self._has_gaps = not any(map(_SPANS_WORDS.search, tokenizer.get_vocab())) and self._gaps_change_nothing()

    def windows(self, texts: Sequence[str]) -> Iterator[Text]:
        """In order, and none for a text without tokens."""
        wanted = _WHOLE_STRETCH if self._whole else self._room * _CHARACTERS_PER_TOKEN
        starts: dict[int, str] = {}
        characters = 0
        for row, text in enumerate(texts):
            starts[row] = text[: self._end(text, 0, wanted)]
            characters += len(starts[row])
            if characters >= _CHARACTERS_AT_ONCE or row == len(texts) - 1:
                # In one call, which takes all cores: a GPU reads faster than one core tokenizes.
                for (at, start), ids in zip(starts.items(), self._encode(starts.values()), strict=True):
                    yield from (self._framed(at, own) for own in self._cut(texts[at], len(start), ids, wanted))
                starts, characters = {}, 0

    def _cut(self, text: str, done: int, ids: np.ndarray, wanted: int) -> Iterator[np.ndarray]:
        """`ids` are those of the first `done` characters."""
        while True:
            while len(ids) < self._room and done < len(text):
                end = self._end(text, done, wanted)
                ids, done = np.concatenate([ids, self._continued(text, done, end)]), end
            if not len(ids):
                return
            yield ids[: self._room]
            if not self._whole:
                return
            ids = ids[self._room :]

    def _end(self, text: str, start: int, wanted: int) -> int:
        limit = min(len(text), start + _LONGEST_STRETCH)
        gap = self._has_gaps and _GAP.search(text, start + min(wanted, _LONGEST_STRETCH // 2), limit)
        return gap.start() if gap else limit

    def _continued(self, text: str, start: int, end: int) -> np.ndarray:
        if self._has_gaps and _GAP.match(text, start):
            return self._encode([_WORD + text[start:end]])[0][self._skipped :]
        return self._encode([text[start:end]])[0]

    def _gaps_change_nothing(self) -> bool:
        first, *ends = [*(gap.start() for gap in _GAP.finditer(PROBE_TEXT)), len(PROBE_TEXT)]
        later = [_WORD + PROBE_TEXT[start:end] for start, end in zip([first, *ends], ends, strict=False)]
        whole, start, *rest = self._encode([PROBE_TEXT, PROBE_TEXT[:first], *later])
        return np.array_equal(whole, np.concatenate([start, *(ids[self._skipped :] for ids in rest)]))

    def _encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        if self._backend:
            found = (each.ids for each in self._backend.encode_batch_fast(list(texts), add_special_tokens=False))
        else:
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            found = (self._tokenizer.encode(text, **options) for text in texts)
        return [np.array(ids, np.int64) for ids in found]

    def _framed(self, row: int, ids: np.ndarray) -> Text:
        def framed(sample: np.ndarray, own: np.ndarray) -> np.ndarray:
            return np.concatenate([sample[: self._before], own, sample[self._after :]])

        types = framed(self._types, np.full(len(ids), self._types[self._before])) if self._types.any() else None
        return Text(row, framed(self._ids, ids), types)


def _plain_backend(tokenizer: Any) -> Any:
    """The Rust tokenizer, if there is one, made to read what spells a special token as ordinary text."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    if type(backend.model).__name__ == "Unigram":
        # Its special tokens are pieces too, which it would still match. They get names that no text has.
        state = json.loads(backend.to_str())
        pieces = state["model"]["vocab"]
        for token in state["added_tokens"]:
            if token["special"] and token["id"] < len(pieces):
                token["content"] = pieces[token["id"]][0] = f"\0\uffff{token['id']}"
        backend = type(backend).from_str(json.dumps(state))
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = True
    return backend
