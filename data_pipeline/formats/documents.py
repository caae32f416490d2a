"""Documents as `{"text", "meta"}`, in JSON Lines or Parquet that `datasets.load_dataset` opens."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.errors import UserError

Meta = dict[str, Any]
Types = dict[str, pa.DataType | None]
"""Each key's type in Parquet. None: its values have no one type, and are stored as JSON text."""

MOST_KEYS = 1000
# Left to guess, `datasets` takes the first file's metadata for the rule, and fails on another that differs.
JSON_LINES_CARD = b"""\
---
dataset_info:
  features:
  - name: text
    dtype: string
  - name: meta
    dtype: json
---
"""
_MISFITS = (pa.ArrowException, OverflowError)


def meta_of(fields: Meta, added: Meta) -> Meta:
    """A record's other fields, with those of its own `meta` among them, after `added`. A clash loses neither value."""
    nested = fields.pop("meta") if isinstance(fields.get("meta"), dict) else {}
    meta = dict(added)
    for key, value in (*nested.items(), *fields.items()):
        while key in meta and meta[key] != value:
            key = f"input_{key}"
        meta[key] = value
    return meta


def types_of(metas: list[Meta]) -> Types:
    keys = _limited(dict.fromkeys(key for meta in metas for key in meta))
    return {key: _type_of([meta.get(key) for meta in metas]) for key in keys}


def unified(all_types: Iterable[Types]) -> Types:
    types: Types = {}
    for more in all_types:
        types = _limited(types | {key: _common(types.get(key, kind), kind) for key, kind in more.items()})
    return types


def write_json_lines(path: Path, pieces: Iterator[tuple[pa.ChunkedArray, list[Meta]]]) -> None:
    encoder = msgspec.json.Encoder()
    with path.open("wb") as stream:
        for texts, metas in pieces:
            records = [{"text": text, "meta": meta} for text, meta in zip(texts.to_pylist(), metas, strict=True)]
            stream.write(encoder.encode_lines(records))


def write_parquet(path: Path, pieces: Iterator[tuple[pa.ChunkedArray, list[Meta]]], types: Types) -> None:
    """A key that a record lacks is null there."""
    fields = [pa.field(key, pa.string() if kind is None else kind) for key, kind in types.items()]
    schema = pa.schema([("text", pa.string()), ("meta", pa.struct(fields))])
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for texts, metas in pieces:
            columns = [_column([meta.get(key) for meta in metas], kind) for key, kind in types.items()]
            writer.write_table(pa.table([texts, pa.StructArray.from_arrays(columns, fields=fields)], schema=schema))


def _limited(keys: dict[str, Any]) -> dict[str, Any]:
    if len(keys) > MOST_KEYS:
        raise UserError(
            f"The records have more than {MOST_KEYS:,} different fields, too many for Parquet. "
            "Set exports.documents.format to jsonl."
        )
    return keys


def _type_of(values: list[Any]) -> pa.DataType | None:
    """Only numbers, text and truth values, and lists of one of those: objects differ too often."""
    items = [item for value in values for item in (value if type(value) is list else [value])]
    kinds = set(map(type, items)) - {type(None)}
    inexact = int in kinds and any(type(item) is int and abs(item) > 2**53 for item in items)
    if inexact or not (kinds <= {int, float} or kinds in ({str}, {bool})):
        return None
    try:
        return pa.array(values).type
    except _MISFITS:
        return None


def _common(one: pa.DataType | None, other: pa.DataType | None) -> pa.DataType | None:
    if one is None or other is None:
        return None
    try:
        return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive")[
            0
        ].type
    except _MISFITS:
        return None


def _column(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is None:
        return pa.array([None if value is None else msgspec.json.encode(value) for value in values], pa.string())
    return pa.array(values, kind)
