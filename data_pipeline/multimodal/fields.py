"""Finding values in a record, under the names and in the spellings that datasets use."""

import ast
import re
from contextlib import suppress
from typing import Any

import msgspec

from data_pipeline.multimodal.samples import Dropped

_MEDIA_FIELD = re.compile(r"(.*_)?file_names?|images?|audios?|videos?")
_LIST = re.compile(r"""\s*\[\s*["'{\d].*\]\s*""", re.DOTALL)
# NumPy prints no comma between the items of an array.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\})(\s+(?=['"{]))?""")


def take(fields: dict[str, Any], *names: str) -> Any:
    """Removes and returns the first of these fields that has a value, whatever its letter case. Else None."""
    keys = {key.strip().casefold(): key for key in fields}
    for name in names:
        key = name if name in fields else keys.get(name.casefold())
        if key is not None and fields[key] not in (None, "", []):
            return fields.pop(key)
    return None


def has(fields: dict[str, Any], *names: str) -> bool:
    return any(key.strip().casefold() == name.casefold() for key in fields for name in names)


def take_media_names(fields: dict[str, Any], media_field: str | None) -> list[Any]:
    """The media names in the record's fields, then in its turns. A file named in both counts for the later place."""
    keys = [media_field] if media_field else [key for key in fields if _MEDIA_FIELD.fullmatch(key.strip().casefold())]
    names: list[Any] = []
    for group in (*(as_list(take(fields, key)) for key in keys), _named_in_turns(fields.get("messages"))):
        names = [name for name in names if name not in group] + group
    return names


def _named_in_turns(turns: Any) -> list[Any]:
    """The media that turns name as `transformers` writes them: `{"type": "image", "path": "a.jpg"}`."""
    contents = [turn.get("content") for turn in as_list(turns) if isinstance(turn, dict)]
    pieces = [piece for content in contents if isinstance(content, list) for piece in content]
    media = [piece for piece in pieces if isinstance(piece, dict) and piece.get("type") in ("image", "audio")]
    return [name for piece in media if (name := take(dict(piece), piece["type"], "path", "url"))]


def as_list(value: Any) -> list[Any]:
    """A CSV cell holds a list as JSON, or as pandas and `datasets` print one."""
    if isinstance(value, str) and _LIST.fullmatch(value):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            printed = ast.literal_eval(_ITEM_END.sub(lambda end: end[1] + "," * bool(end[2]), value.strip()))
            return msgspec.json.decode(msgspec.json.encode(printed))  # Nothing that a JSON record could not hold.
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(value: Any, what: str) -> str:
    """The value as text, without the space around it. A number is taken as it is spelled."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Dropped("invalid", f"{what} is not text: {excerpt(value)}")
    return str(value).strip()


def excerpt(value: Any) -> str:
    """Escaped, so that it is safe on a terminal."""
    return repr(value)[:80]
