"""Puts a conversation through a chat template, and labels the assistant's turns by where they are.

The template is rendered with a marker in place of each text. The texts are then put in, so their positions are known,
and nothing that they spell can pass for a part of the template.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer
from tokenizers.models import Unigram

from data_pipeline.errors import UserError
from data_pipeline.multimodal.processors import EncoderSpec
from data_pipeline.multimodal.samples import AUDIO, IMAGE, Turn
from data_pipeline.multimodal.tiling import Grid
from data_pipeline.tokenization.encoder import Encoder as TextEncoder
from data_pipeline.tokenization.spec import TokenizerSpec

_ROLES = {"system": "system", "human": "user", "gpt": "assistant"}
_TEXT = "\ue000"
_MARKER = "\ue000{}\ue001"
_TAG = re.compile(rf"\s*({IMAGE}|{AUDIO})\s*")
# What each character of the rendered conversation is.
_FRAME, _ASKED, _ANSWERED, _CLOSING = range(4)

Shape = tuple[tuple[str, tuple[str, ...]], ...]
"""Each turn's speaker and pieces: a tag, or `_TEXT`."""


class Chat:
    def __init__(self, spec: EncoderSpec) -> None:
        self._spec, self._spellings = spec, dict(spec.vision.spellings)
        self.tokenizer = Tokenizer.from_str(spec.tokenizer)
        self.vocab_size = max(self.tokenizer.get_vocab().values()) + 1
        special = {
            token.content: id for id, token in self.tokenizer.get_added_tokens_decoder().items() if token.special
        }
        self._is_special = np.isin(np.arange(self.vocab_size), list(special.values()))
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))))
        self._frames: dict[Shape, list[str]] = {}

    def tokenize(self, turns: Sequence[Turn], grids: Sequence[Grid]) -> tuple[np.ndarray, np.ndarray]:
        """The ids, with one placeholder for each tile and each recording, and which of them are to be learned."""
        pieces = self._pieces(turns, grids)
        text = "".join(piece for piece, _ in pieces)
        kinds = np.repeat([kind for _, kind in pieces], [len(piece) for piece, _ in pieces])
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        ids, (starts, stops) = np.array(encoding.ids), np.array(encoding.offsets).T
        learned = _touches((kinds == _ANSWERED) | (kinds == _CLOSING), starts, stops)
        is_users = (kinds == _ASKED) | (kinds == _ANSWERED)
        for at in np.flatnonzero(self._is_special[ids] & _touches(is_users, starts, stops))[::-1]:
            # Some special tokens swallow the space beside them, which may be the user's while they are the template's.
            spelled = self._special.search(text, starts[at], stops[at])
            if spelled and is_users[spelled.start()]:
                plain = self._plain.encode(text[starts[at] : stops[at]], add_special_tokens=False).ids
                ids = np.concatenate([ids[:at], plain, ids[at + 1 :]])
                learned = np.concatenate([learned[:at], [learned[at]] * len(plain), learned[at + 1 :]])
        if self._spec.bos is not None and ids[0] != self._spec.bos:
            return np.append(self._spec.bos, ids), np.append(False, learned)
        return ids, learned

    def count(self, conversations: Sequence[tuple[Sequence[Turn], Sequence[Grid]]]) -> list[int | None]:
        """How many ids `tokenize` gives each, found several times as fast. None where only `tokenize` can tell."""
        if self._bulk is None:
            return [None] * len(conversations)
        all_pieces = [self._pieces(*conversation) for conversation in conversations]
        ids = self._bulk.encode(pa.array(["".join(piece for piece, _ in pieces) for pieces in all_pieces]))
        counts = ids.lengths + (self._spec.bos is not None and ids.values[ids.offsets[:-1]] != self._spec.bos)
        said = ("".join(piece for piece, kind in pieces if kind in (_ASKED, _ANSWERED)) for pieces in all_pieces)
        return [
            None if self._special.search(text) else count for text, count in zip(said, counts.tolist(), strict=True)
        ]

    @cached_property
    def _plain(self) -> Tokenizer:
        """Takes the spelling of a special token for text."""
        return Tokenizer.from_buffer(
            msgspec.json.encode(msgspec.json.decode(self._spec.tokenizer) | {"added_tokens": []})
        )

    @cached_property
    def _bulk(self) -> TextEncoder | None:
        """The encoder of text corpora, which gives no offsets. It breaks Unigram's ties otherwise than `tokenizer`."""
        if isinstance(self.tokenizer.model, Unigram):
            return None
        spec = TokenizerSpec(
            definition=self._spec.tokenizer,
            folder=None,
            encoding="",
            parse_special_tokens=True,
            vocab_size=self.vocab_size,
            bos=None,
            template_bos=None,
            eod=None,
        )
        return TextEncoder(spec, allow_fast=False)

    def _pieces(self, turns: Sequence[Turn], grids: Sequence[Grid]) -> list[tuple[str, int]]:
        texts, shape = [], []
        for turn in turns:
            split = [turn.value] if turn.speaker == "gpt" else _TAG.split(turn.value)
            texts += [(text, _ANSWERED if turn.speaker == "gpt" else _ASKED) for text in split[::2] if text]
            shape.append((turn.speaker, tuple(piece if at % 2 else _TEXT for at, piece in enumerate(split) if piece)))
        if (key := tuple(shape)) not in self._frames:
            self._frames[key] = self._frame(key)
        images, pieces = iter(grids), []
        for frame, (text, kind) in zip(self._frames[key], [("", _FRAME), *texts], strict=True):
            pieces.append((text, kind))
            if kind == _ANSWERED:
                closing, frame = self._end_of_turn(frame, self._frames[key][-1])
                pieces.append((closing, _CLOSING))
            first, *rest = frame.split(self._spec.vision.token)
            pieces.append((first + "".join(self._spellings[next(images)] + after for after in rest), _FRAME))
        return pieces

    def _end_of_turn(self, after: str, ending: str) -> tuple[str, str]:
        """Splits what follows an answer behind its first special token. A template that has none gains an EOS."""
        if (end := self._special.search(ending)) and after.startswith(ending[: end.end()]):
            return after[: end.end()], after[end.end() :]
        if end and (end := self._special.match(after)):
            return end[0], after[end.end() :]
        return self._spec.special_tokens["eos_token"], after

    def _frame(self, shape: Shape) -> list[str]:
        """What the template puts before, between and after the texts."""
        from jinja2 import TemplateError
        from transformers.utils.chat_template_utils import render_jinja_template

        count = sum(pieces.count(_TEXT) for _, pieces in shape)
        markers = (_MARKER.format(number) for number in range(count))
        messages = [
            {"role": _ROLES[speaker], "content": self._content([next(markers) if p == _TEXT else p for p in pieces])}
            for speaker, pieces in shape
        ]
        speakers = ", ".join(speaker for speaker, _ in shape[:4])
        variables: dict[str, Any] = self._spec.special_tokens
        try:
            rendered = render_jinja_template([messages], chat_template=self._spec.template, **variables)
        except (TemplateError, TypeError) as error:
            raise UserError(f"The chat template refuses a conversation of {speakers}: {error}") from None
        split = re.split(_MARKER.format(r"(\d+)"), text := rendered[0][0])
        tags = [piece for _, pieces in shape for piece in pieces]
        media = text.count(self._spec.vision.token), text.count(AUDIO)
        if split[1::2] != list(map(str, range(count))) or media != (tags.count(IMAGE), tags.count(AUDIO)):
            raise UserError(f"The chat template loses, repeats or reorders parts of a conversation of {speakers}.")
        return split[::2]

    def _content(self, pieces: list[str]) -> Any:
        if not self._spec.takes_parts:
            return "\n".join(pieces)
        return [{"type": "image"} if piece == IMAGE else {"type": "text", "text": piece} for piece in pieces]


def _touches(wanted: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Whether each token covers a wanted character."""
    before = np.append(0, np.cumsum(wanted))
    return before[stops] > before[starts]
