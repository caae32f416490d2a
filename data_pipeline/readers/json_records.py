"""Turning pieces of JSON, each meant to be one object, into records. A bad piece costs that record and no other."""

import codecs
import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from data_pipeline.config.reading import Reading
from data_pipeline.readers.records import Batch, Record, table_of, unreadable, why_not_utf8

MISSING: Any = object()
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}

_decode = msgspec.json.Decoder(dict).decode
_encode = msgspec.json.Encoder().encode


def parse(pieces: Sequence[bytes], source: Reading, *, are_lines: bool) -> Batch:
    text_field, id_field = source.text_field, source.id_field
    flat = "." not in text_field + id_field and text_field != id_field
    lines: list[int | None] = []
    ids: list[bytes | None] = []
    texts: list[bytes | None] = []
    metas: list[bytes | None] = []
    problems: list[bytes | None] = []
    repaired = 0
    for line, piece in enumerate(pieces, 1):
        # The usual record takes this branch, which is written out because a call costs a third of its time.
        try:
            fields = _decode(piece)
            text = (fields.pop(text_field) if flat else take_field(fields, text_field)).encode()
            name = fields.pop(id_field, None) if flat else take_field(fields, id_field, None)
            name = name.encode() if type(name) is str else None if name is None else _encode(name)
            meta, problem = _encode(fields) if fields else None, None
        except (msgspec.DecodeError, ValueError, KeyError, AttributeError, RecursionError):
            piece = piece.removeprefix(codecs.BOM_UTF8)  # Files joined with `cat` keep their marks.
            if not piece.strip():
                continue
            (_, name, text, meta, problem), was_repaired = _parse_unusual(piece, source)
            repaired += was_repaired
        lines.append(line)
        ids.append(name)
        texts.append(text)
        metas.append(meta)
        problems.append(problem)
    table = table_of(lines if are_lines else [None] * len(lines), ids, texts, metas, problems)
    return Batch(table, len(pieces) if are_lines else 0, repaired)


def parse_object(piece: bytes) -> tuple[dict[str, Any] | Record, bool]:
    """The fields, or else the record to set aside; and whether a lone surrogate was repaired."""
    try:
        fields, repaired = _load(piece)
    except (ValueError, RecursionError) as error:
        why, at = why_not_utf8(piece) or (f"broken JSON ({_cause(error, piece)})", 0)
        return unreadable(None, why, piece, at), False
    if not isinstance(fields, dict):
        hint = " (if the file is one array, set `format: json`)" if isinstance(fields, list) else ""
        return unreadable(None, f"{kind_of(fields)} instead of an object{hint}", piece), False
    return fields, repaired


def _parse_unusual(piece: bytes, source: Reading) -> tuple[Record, bool]:
    fields, repaired = parse_object(piece)
    if isinstance(fields, Record):
        return fields, False
    text = take_field(fields, source.text_field)
    name = take_field(fields, source.id_field, None)
    name = name.encode() if isinstance(name, str) else None if name is None else _encode(name)
    meta = _encode(fields) if fields else None
    if text is MISSING:
        return Record(None, name, None, meta), repaired
    texts = text if isinstance(text, list) else [text]
    if others := [one for one in texts if not isinstance(one, str | None)]:
        why = f"'{source.text_field}' {'holds' if texts is text else 'is'} {kind_of(others[0])}, not a string"
        return Record(None, name, None, meta, unreadable(None, why, _encode(text)).problem), repaired
    return Record(None, name, "\n".join(one or "" for one in texts).encode(), meta), repaired


def _load(piece: bytes) -> tuple[Any, bool]:
    try:
        return msgspec.json.decode(piece), False
    except msgspec.DecodeError:
        # Python writes NaN and lone surrogates, which are not JSON; only its own parser takes them.
        value = json.loads(piece.decode())
    mended, count = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    return (json.loads(mended), True) if count else (value, False)


def take_field(fields: dict[str, Any], path: str, default: Any = MISSING) -> Any:
    """Removes and returns a field. A key that is spelled with the dot wins over a nested one."""
    if path in fields:
        return fields.pop(path)
    outer, dot, rest = path.partition(".")
    inner = fields.get(outer)
    if not dot or not isinstance(inner, dict):
        return default
    value = take_field(inner, rest)
    if value is MISSING:
        return default
    if not inner:
        del fields[outer]
    return value


def _cause(error: Exception, piece: bytes) -> str:
    if b"\0" in piece[:2] and piece.strip(b"\0\n"):
        return "zero bytes; if the file is UTF-16, set `encoding`"
    if piece.strip() in (b"[", b"{") or piece.rstrip().endswith(b"},"):
        return "if the file is one array, or its objects span lines, set `format: json`"
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "a number")
