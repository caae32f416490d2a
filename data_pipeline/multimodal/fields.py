"""Finding values in a record, under the names and in the spellings that datasets use."""

import json
import re
from typing import Any

from data_pipeline.multimodal.samples import Dropped

_MEDIA_FIELD = re.compile(r"(.*_)?file_names?|images?|audios?|videos?")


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
    keys = [media_field] if media_field else [key for key in fields if _MEDIA_FIELD.fullmatch(key.strip().casefold())]
    return [name for key in keys for name in as_list(take(fields, key))]


def as_list(value: Any) -> list[Any]:
    """A CSV cell holds a list as JSON."""
    if isinstance(value, str) and re.match(r'\s*\[\s*["{\d].*\]\s*$', value, re.DOTALL):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return [value]
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(value: Any, what: str) -> str:
    """Without the space around it. A number is taken as it is spelled."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Dropped("invalid", f"{what} is not text: {excerpt(value)}")
    return str(value).strip()


def excerpt(value: Any) -> str:
    """Escaped, so that it is safe on a terminal."""
    return repr(value)[:80]
