"""SentencePiece's `.model` files, and the reference for them."""

import re
import string
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
from sentencepiece import SentencePieceProcessor

from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.tokenization.fast import threads
from data_pipeline.tokenization.interface import Cuts
from data_pipeline.tokenization.spec import TokenizerSpec, cannot_load, check_eod

SPACE = "\u2581"
_BUILT_IN_NORMALIZERS = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")


class _Definition(msgspec.Struct):
    model: bytes
    parsed: dict[str, int]
    """The special tokens that are looked for in text."""
    trims: bool
    """Megatron's rule for added tokens: text between two of them loses a lone leading space."""


def describe_sentencepiece(
    file: Path, *, eod: str | None = None, parse_special_tokens: bool = False, added: Sequence[str] = ()
) -> TokenizerSpec:
    """`added` tokens are always parsed. Those that the model lacks get the ids after its own."""
    model = file.read_bytes()
    try:
        processor = SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
    except (OSError, RuntimeError, ValueError):
        raise cannot_load(file, "it is not a SentencePiece model, or is cut short") from None
    pieces = {processor.id_to_piece(number): number for number in range(len(processor))}
    check_eod(eod, pieces, file)
    end = processor.eos_id() if eod is None else pieces[eod]
    parsed = {piece: n for piece, n in pieces.items() if parse_special_tokens and processor.is_control(n)}
    parsed |= {token: pieces.setdefault(token, len(pieces)) for token in added}
    definition = msgspec.json.encode(_Definition(model, parsed, trims=bool(added))).decode()
    return TokenizerSpec(
        definition=definition,
        folder=None,
        encoding=fingerprint(definition, parse_special_tokens and end),
        parse_special_tokens=parse_special_tokens,
        vocab_size=len(pieces),
        bos=processor.bos_id() if processor.bos_id() >= 0 else None,
        template_bos=None,
        eod=end if end >= 0 else None,
        library="sentencepiece",
    )


class SentencePiece:
    def __init__(self, spec: TokenizerSpec) -> None:
        definition = msgspec.json.decode(spec.definition or "", type=_Definition)
        self._model, self._parsed, self._dtype = definition.model, definition.parsed, spec.dtype
        self._trims = definition.trims
        self._processor = SentencePieceProcessor(model_proto=self._model)
        self._special = re.compile(f"({'|'.join(map(re.escape, self._parsed))})")

    def encode(self, texts: list[str]) -> Ragged:
        ids = self._processor.encode(texts, num_threads=threads(), return_type="numpy") if texts else []
        for row, text in enumerate(texts if self._parsed else ()):
            if len(parts := self._special.split(text)) > 1:
                ids[row] = self._encode_parts(parts)
        values = np.concatenate([*ids, np.zeros(0, np.int32)]).astype(self._dtype)
        return Ragged(values, offsets_of(np.fromiter(map(len, ids), np.int64, len(ids))))

    def _encode_parts(self, parts: list[str]) -> list[int]:
        """Text and special tokens in turn."""
        ids: list[int] = []
        for text, token in zip(parts[::2], parts[1::2], strict=False):
            text_ids = self._processor.encode(text)
            lone_space = self._trims and bool(ids) and text_ids[:1] == [self._processor.piece_to_id(SPACE)]
            ids += [*text_ids[lone_space:], self._parsed[token]]
        return ids + self._processor.encode(parts[-1])

    def decode(self, ids: list[int]) -> str:
        # The library decodes a control token as nothing.
        controls = [at for at, number in enumerate(ids) if self._processor.is_control(number)]
        text = ""
        for last, at in pairwise([-1, *controls, len(ids)]):
            text += self._processor.decode(ids[last + 1 : at]) + "".join(self._processor.id_to_piece(ids[at : at + 1]))
        return text

    def parsed_tokens(self) -> list[str]:
        return list(self._parsed)

    def cuts(self) -> Cuts | None:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model = ModelProto.FromString(self._model)
        # Unigram adds up rounded scores along the whole text, so how a tie falls depends on all that came before.
        if (
            model.trainer_spec.model_type != model.trainer_spec.BPE
            or model.trainer_spec.treat_whitespace_as_suffix
            or model.normalizer_spec.name not in _BUILT_IN_NORMALIZERS
            or any(piece.type == piece.UNUSED for piece in model.pieces)
            or self._parsed
        ):
            return None
        # No merge crosses a place that no piece spans.
        pairs = {pair for piece in model.pieces for pair in pairwise(piece.piece)}
        signs = {piece.piece for piece in model.pieces} & set(string.punctuation)
        attached = {after for one, after in pairs if one.isalnum()}
        return Cuts({one for one, after in pairs if after in (SPACE, " ")}, signs - attached)

    def load_gigatoken(self) -> None:
        """It would follow the conversion to `tokenizers`, whose normalizer is not SentencePiece's."""
