"""Fields that all records of a file have by the file's place: Hive's `key=value` folders, and a Delta table's log."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import msgspec

from data_pipeline.readers.file_tree import RawFile

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,10}")


def with_partitions(files: list[RawFile], logged: Mapping[str, dict[str, Any]]) -> list[RawFile]:
    """The files with their `fields`, which also go into their stamps. `logged` has those from logs, by file name.

    As in `pyarrow.dataset`, a key has numbers if all its values are 32-bit integers, and strings otherwise.
    """
    keys = {file.name: _keys_in(file.name) for file in files if "=" in file.name}
    values = {pair for file_keys in keys.values() for pair in file_keys.items() if pair[1] is not None}
    textual = {key for key, value in values if not (_INTEGER.fullmatch(value) and -(2**31) <= int(value) < 2**31)}
    result = []
    for file in files:
        file_keys = keys.get(file.name, {})
        typed = {key: value if value is None or key in textual else int(value) for key, value in file_keys.items()}
        if partition := typed | logged.get(file.name, {}):
            fields = msgspec.json.encode(partition).decode()
            file = msgspec.structs.replace(file, fields=fields, stamp=file.stamp + _mark(fields))
        result.append(file)
    return result


def stamp_of_bytes(file: RawFile) -> str:
    """The stamp that the file had before `with_partitions`."""
    return file.stamp.removesuffix(_mark(file.fields)) if file.fields else file.stamp


def _keys_in(name: str) -> dict[str, Any]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if folder.find("=") > 0)
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def _mark(fields: str) -> str:
    return f"+{hashlib.sha256(fields.encode()).hexdigest()[:16]}"
