"""tiktoken's rank files, as Megatron's JSON list or as base64 lines.

Neither kind of file holds the pattern that splits the text, or the special tokens.
"""

import base64
import hashlib
import operator
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

import msgspec
import tiktoken
from msgspec.structs import replace

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.tokenization.encodings import MEGATRON_SPECIAL_TOKENS, PATTERNS, PUBLISHED
from data_pipeline.tokenization.spec import TokenizerSpec, cannot_load, check_eod, usual_end

MEGATRON_VOCABULARY = 1 << 17
MEGATRON_RESERVED = 1000


class Ranks(msgspec.Struct, frozen=True):
    pattern: str
    """A name in `PATTERNS`, or a regular expression."""
    tokens: dict[bytes, int]
    special: dict[str, int]
    by_merges: bool = False
    """Every token is known to arise by merging two earlier ones. gigatoken panics on other vocabularies."""


class _Entry(msgspec.Struct):
    rank: int
    token_bytes: bytes


def megatron_ranks(
    file: Path,
    pattern: str | None = None,
    special: Sequence[str] | None = None,
    reserved: int = MEGATRON_RESERVED,
    size: int | None = None,
) -> Ranks:
    """The first `reserved` ids are special, and the file's ranks follow them, up to `size` ids in all."""
    try:
        entries = msgspec.json.decode(file.read_text("utf-8-sig"), type=list[_Entry])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise cannot_load(file, f"it is not Megatron's JSON list of ranks ({error})") from None
    if [entry.rank for entry in entries] != list(range(len(entries))):
        raise cannot_load(file, "its ranks do not count up from 0")
    names = list(special or MEGATRON_SPECIAL_TOKENS)
    names += [f"<SPECIAL_{number}>" for number in range(len(names), reserved)]
    if len(names) != reserved or len(set(names)) != reserved or not set(MEGATRON_SPECIAL_TOKENS) <= set(names):
        needed = " ".join(MEGATRON_SPECIAL_TOKENS)
        raise UserError(f"The special tokens must be distinct, at most {reserved:,}, and include {needed}")
    if size is not None and not reserved < size <= reserved + len(entries):
        raise cannot_load(file, f"its {len(entries):,} ranks and {reserved:,} special tokens do not make {size:,}")
    tokens = {e.token_bytes: e.rank + reserved for e in entries[: (size or MEGATRON_VOCABULARY) - reserved]}
    return Ranks(pattern or "v2", tokens, {name: number for number, name in enumerate(names)})


def base64_ranks(file: Path, pattern: str | None = None, special: dict[str, int] | None = None) -> Ranks:
    tokens: dict[bytes, int] = {}
    digest = hashlib.sha256()
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            tokens[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError:
            raise cannot_load(file, f"line {number} is not a token in base64 and its rank") from None
        digest.update(f"{token} {rank}\n".encode())
    usual_pattern, usual_special = PUBLISHED.get(digest.hexdigest(), (None, None))
    pattern, special = pattern or usual_pattern, special or usual_special
    if not (pattern and special):
        raise UserError(
            f"{file} holds only ranks, and is not one of OpenAI's encodings. Set tokenizer.pattern (one of "
            f"{', '.join(PATTERNS)}, or a regular expression) and tokenizer.special_tokens (each token and its id)."
        )
    return Ranks(pattern, tokens, special)


def describe_ranks(
    ranks: Ranks, file: Path, *, eod: str | None = None, parse_special_tokens: bool = False
) -> TokenizerSpec:
    ids = [*ranks.tokens.values(), *ranks.special.values()]
    if len(set(ids)) != len(ids) or min(ids) < 0:
        raise cannot_load(file, "an id is negative, or belongs to two of its ranks and special tokens")
    if any(bytes([value]) not in ranks.tokens for value in range(256)):
        raise cannot_load(file, "it lacks a token for some of the 256 bytes")
    _check_pattern(ranks.pattern)
    check_eod(eod, ranks.special, f"{file}, or not a special one")
    end = ranks.special.get(eod or usual_end(ranks.special) or "")
    definition = msgspec.json.encode(replace(ranks, by_merges=_arise_by_merges(ranks.tokens))).decode()
    return TokenizerSpec(
        definition=definition,
        folder=None,
        encoding=fingerprint(definition, parse_special_tokens, parse_special_tokens and end),
        parse_special_tokens=parse_special_tokens,
        vocab_size=max(ids) + 1,
        bos=ranks.special.get("<s>", ranks.special.get("<|begin_of_text|>")),
        template_bos=None,
        eod=end,
        library="tiktoken",
    )


def _arise_by_merges(tokens: dict[bytes, int]) -> bool:
    single, never = [bytes([value]) for value in range(256)], max(tokens.values()) + 1
    for token, rank in tokens.items():
        parts = list(map(single.__getitem__, token))
        while len(parts) > 2:
            pairs = list(map(tokens.get, map(operator.add, parts, parts[1:]), repeat(never)))
            if (first := min(pairs)) >= rank:
                return False
            at = pairs.index(first)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return True


def _check_pattern(pattern: str) -> None:
    """tiktoken drops whatever a pattern does not match, and a misspelled name matches nothing."""
    text, tokens = "It's 1,234 caf\u00e9s \u4e2d!\r\n\t ", {bytes([value]): value for value in range(256)}
    try:
        trial = tiktoken.Encoding("", pat_str=PATTERNS.get(pattern, pattern), mergeable_ranks=tokens, special_tokens={})
    except ValueError as error:
        raise UserError(f"tokenizer.pattern is not a regular expression: {error}") from None
    if trial.decode(trial.encode_ordinary(text)) != text:
        raise UserError(f"tokenizer.pattern: '{pattern}' is none of {', '.join(PATTERNS)}, and does not match all text")
