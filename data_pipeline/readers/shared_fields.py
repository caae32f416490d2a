"""Gives each record the fields that its whole file has, such as the `score` of a folder called `score=3`."""

from dataclasses import replace

import msgspec
import pyarrow as pa

from data_pipeline.config.reading import Reading
from data_pipeline.readers.records import RECORDS, Batch, strings

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def with_fields(batch: Batch, shared: str, source: Reading) -> Batch:
    """`shared` is a JSON object. A record's own field of the same name stays as it is, and so does its text."""
    fields, table = msgspec.json.decode(shared), batch.table
    fields.pop(source.text_field, None)
    if (name := fields.pop(source.id_field, None)) is not None:
        table = table.set_column(RECORDS.get_field_index("id"), RECORDS.field("id"), table["id"].fill_null(str(name)))
    if fields:
        metas = [_merged(meta, fields) for meta in table["meta"].cast(pa.large_binary()).to_pylist()]
        column = strings(metas, pa.large_string())
        table = table.set_column(RECORDS.get_field_index("meta"), RECORDS.field("meta"), column)
    return replace(batch, table=table)


def _merged(meta: bytes | None, fields: dict[str, object]) -> bytes:
    of_record = _decode(meta or b"{}")
    return _encode(of_record | {key: value for key, value in fields.items() if key not in of_record})
