"""Describes whatever the `tokenizer.name` setting leads to. Content decides: `tokenizer.model` may be of any kind."""

import codecs
import re
from pathlib import Path

from data_pipeline.errors import UserError
from data_pipeline.tokenization.spec import TokenizerSpec, describe_tokenizer

# The first piece of a SentencePiece model: its tag and size, its text's tag and size, the text, and its score's tag.
_FIRST_PIECE = re.compile(rb"\n.\n.{2,128}\x15", re.DOTALL)
_RANK_LINE = re.compile(rb"[A-Za-z0-9+/]+=*[ \t]+\d+\s")


def kind_of(location: Path) -> str:
    """`hugging face`, `rank list`, `rank lines` or `sentencepiece`."""
    if not location.is_file():
        return "hugging face"
    with location.open("rb") as stream:
        head = stream.read(1024).removeprefix(codecs.BOM_UTF8)
    if _FIRST_PIECE.match(head):
        return "sentencepiece"
    head = head.lstrip()
    return "rank list" if head.startswith(b"[") else "rank lines" if _RANK_LINE.match(head) else "hugging face"


def describe_any(
    location: Path,
    *,
    name: str,
    eod: str | None = None,
    parse_special_tokens: bool = False,
    pattern: str | None = None,
    special_tokens: dict[str, int] | None = None,
) -> TokenizerSpec:
    kind = kind_of(location)
    if special_tokens and kind != "rank lines":
        raise UserError(f"tokenizer.special_tokens is only for a `.tiktoken` file, which {name} is not")
    if kind in ("rank list", "rank lines"):
        from data_pipeline.tokenization.ranks import base64_ranks, describe_ranks, megatron_ranks

        is_list = kind == "rank list"
        ranks = megatron_ranks(location, pattern) if is_list else base64_ranks(location, pattern, special_tokens)
        return describe_ranks(ranks, location, eod=eod, parse_special_tokens=parse_special_tokens)
    if pattern:
        raise UserError(f"tokenizer.pattern is only for tiktoken's ranks, and {name} holds none")
    if kind == "sentencepiece":
        from data_pipeline.tokenization.sentence_piece import describe_sentencepiece

        return describe_sentencepiece(location, eod=eod, parse_special_tokens=parse_special_tokens)
    return describe_tokenizer(location, eod=eod, parse_special_tokens=parse_special_tokens, name=name)
