"""The reference for tiktoken's ranks."""

import base64
import tempfile

import msgspec
import numpy as np
import tiktoken

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.encodings import PATTERNS, SCHEMES
from data_pipeline.tokenization.fast import encode_with
from data_pipeline.tokenization.interface import Encode
from data_pipeline.tokenization.ranks import Ranks
from data_pipeline.tokenization.spec import TokenizerSpec


class Tiktoken:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._ranks = ranks = msgspec.json.decode(spec.definition or "", type=Ranks)
        self._parsed = ranks.special if spec.parse_special_tokens else {}
        self._allowed = set(self._parsed)
        pattern = PATTERNS.get(ranks.pattern, ranks.pattern)
        self._encoding = tiktoken.Encoding(
            "", pat_str=pattern, mergeable_ranks=ranks.tokens, special_tokens=ranks.special
        )
        self._openings = {token[0] for token in self._parsed}

    def encode(self, texts: list[str]) -> Ragged:
        return Ragged.from_lists([self._encode(text) for text in texts], self._spec.dtype)

    def _encode(self, text: str) -> list[int]:
        # Passing a thousand allowed tokens takes longer than encoding a short text.
        allowed = set() if self._openings.isdisjoint(text) else self._allowed
        try:
            return self._encoding.encode(text, allowed_special=allowed, disallowed_special=())
        except ValueError as error:  # Where `encode_ordinary` would panic.
            raise UserError(
                f"tiktoken cannot split the text that starts with {text[:60]!r} ({error}). "
                "It fails on a run of about a million spaces; shorten the run, or remove the text."
            ) from None

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode(ids)

    def parsed_tokens(self) -> list[str]:
        return list(self._parsed)

    def cuts(self) -> None:
        """It is as quick on whole texts."""

    def load_gigatoken(self) -> Encode | None:
        if not (self._ranks.by_merges and (scheme := SCHEMES.get(self._ranks.pattern))):
            return None
        import gigatoken

        # It wants ranks without gaps from 0, and the special tokens after them.
        tokens = sorted(self._ranks.tokens, key=self._ranks.tokens.__getitem__)
        special = {token: number for number, token in enumerate(self._parsed, len(tokens))}
        ids = np.array([*map(self._ranks.tokens.get, tokens), *self._parsed.values()], self._spec.dtype)
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
            file.flush()
            try:
                fast = gigatoken.Tokenizer.from_tiktoken(file.name, scheme, special)
            except (RuntimeError, ValueError):
                return None

        def encode(utf8: Ragged) -> Ragged:
            ranks = encode_with(fast, "int32", utf8)
            return Ragged(ids[ranks.values], ranks.offsets)

        return encode
