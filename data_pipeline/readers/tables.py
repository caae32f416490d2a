"""Turning Arrow data, whatever it was read from, into records. The text never leaves Arrow unless it is invalid."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.readers.columns import find_column, missing_column
from data_pipeline.readers.records import RECORDS, Batch, strings

_encode = msgspec.json.Encoder(enc_hook=str).encode
_EMPTY, _LINE_FEED = strings([b"", b"\n"], pa.large_binary())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()}


def table_batches(pieces: Iterable[pa.RecordBatch], source: Reading, skip: int) -> Iterator[Batch]:
    """Regroups pieces of any size into batches, and passes over the first `skip` of those."""
    for group in islice(_regroup(pieces, source), skip, None):
        yield _convert(pa.Table.from_batches(group), source)


def check_columns(schema: pa.Schema, source: Reading) -> None:
    """Refuses a table without a text column, even one that has no rows."""
    _take_text(pa.Table.from_batches([], schema), source)


def take_texts(table: pa.Table, source: Reading) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """A text column that may hold lists: all its texts, a problem for each invalid one, and each row's count."""
    column, _ = _take(table, source.text_field)
    counts = np.ones(len(table), np.int64)
    if column is not None and isinstance(column.type, _LISTS):
        counts = pc.list_value_length(column).fill_null(0).to_numpy()
        table = pa.table({source.text_field: pc.list_flatten(column)})
    return (*_as_text(_take_text(table, source)[0]), counts)


def _regroup(pieces: Iterable[pa.RecordBatch], source: Reading) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    size = count = 0
    for piece in filter(len, pieces):
        text, rest = _take_text(pa.Table.from_batches([piece]), source)
        offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, text.offset * 8)
        # Other columns count at their mean size.
        ends = offsets - offsets[0] + np.arange(len(offsets)) * (rest.nbytes // len(piece))
        done = 0
        while done < len(piece):
            fitting = int(np.searchsorted(ends, ends[done] + records.BATCH_BYTES - size, "right")) - 1 - done
            taken = min(fitting, records.BATCH_RECORDS - count)
            if group and (taken <= 0 or piece.schema != group[0].schema):
                yield group
                group, size, count = [], 0, 0
                continue
            taken = max(taken, 1)
            group.append(piece.slice(done, taken))
            size, count, done = size + int(ends[done + taken] - ends[done]), count + taken, done + taken
    if group:
        yield group


def _convert(table: pa.Table, source: Reading) -> Batch:
    raw, rest = _take_text(table, source)
    names, rest = _take(rest, source.id_field)
    text, problems = _as_text(raw)
    columns = [pa.nulls(len(raw), pa.int64()), _as_ids(names, len(raw)), text, _as_json(rest, len(raw)), problems]
    return Batch(pa.Table.from_arrays(columns, schema=RECORDS), 0, 0)


def _take_text(table: pa.Table, source: Reading) -> tuple[pa.Array, pa.Table]:
    column, rest = _take(table, source.text_field)
    if column is None:
        raise missing_column(source.text_field, _paths(table.schema))
    if not _is_text(column.type):
        others = [path for path in _paths(table.schema) if _is_text(_take(table, path)[0].type)]  # type: ignore[union-attr]
        fix = f"one of: {', '.join(others)}" if others else "a column of strings, which the file must first be given"
        raise UserError(f"column '{source.text_field}' holds {column.type}, not text; set `text_field` to {fix}")
    if isinstance(column.type, _LISTS):
        column = pa.chunked_array(map(_joined, column.chunks), pa.large_binary())
    chunks = column.cast(pa.large_binary()).chunks or [pa.nulls(0, pa.large_binary())]
    text = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    return (pc.coalesce(text, _EMPTY) if text.null_count else text), rest


def _is_text(kind: pa.DataType) -> bool:
    """Whether a column of this type holds texts, or lists of them."""
    kind = kind.value_type if isinstance(kind, _LISTS) else kind
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in _TEXT_TYPES or kind == pa.null()


def _joined(lists: pa.Array) -> pa.Array:
    """Each list's texts, with a line feed between them. A null among them is an empty line."""
    counts = pc.list_value_length(lists).to_numpy(zero_copy_only=False)
    offsets = np.concatenate([[0], np.nan_to_num(counts).cumsum()]).astype(np.int64)
    texts = pc.coalesce(pc.list_flatten(lists).cast(pa.large_binary()), _EMPTY)
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), _LINE_FEED)


def _take(table: pa.Table, path: str) -> tuple[pa.ChunkedArray | None, pa.Table]:
    """Removes a column, which may lie inside structs."""
    if (index := find_column(table.column_names, path)) is not None:
        return table.column(index), table.remove_column(index)
    outer, dot, inner = path.partition(".")
    index = find_column(table.column_names, outer) if dot else None
    if index is None or not pa.types.is_struct((parent := table.column(index)).type):
        return None, table
    column, others = _take(pa.Table.from_arrays(parent.flatten(), [field.name for field in parent.type]), inner)
    if column is None:
        return None, table
    if not others.num_columns:
        return column, table.remove_column(index)
    remainder = pc.make_struct(*others.columns, field_names=others.column_names)
    return column, table.set_column(index, table.column_names[index], remainder)


def _paths(fields: Iterable[pa.Field]) -> list[str]:
    paths = []
    for field in fields:
        nested = pa.types.is_struct(field.type)
        paths += [f"{field.name}.{path}" for path in _paths(field.type)] if nested else [field.name]
    return paths


def _as_text(raw: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The text and problem columns. Parquet readers do not check that a string is UTF-8; this cast does."""
    if len(raw) and pc.max(pc.binary_length(raw)).as_py() > records.MAX_DOCUMENT_BYTES:
        raw = _without_oversized(raw)
    try:
        return raw.cast(pa.large_string()), pa.nulls(len(raw), pa.string())
    except pa.ArrowInvalid:
        values = raw.to_pylist()
    faults = map(records.why_not_utf8, values)
    problems = [
        records.unreadable(None, "invalid UTF-8", value, fault[1]).problem if fault else None
        for value, fault in zip(values, faults, strict=True)
    ]
    kept = [None if problem else value for value, problem in zip(values, problems, strict=True)]
    return strings(kept, pa.large_string()), strings(problems, pa.string())


def _without_oversized(raw: pa.Array) -> pa.Array:
    values = (value.as_buffer() for value in raw)
    most = records.MAX_DOCUMENT_BYTES
    return strings([bytes(v) if len(v) <= most else records.stand_in(bytes(v[:80])) for v in values], pa.large_binary())


def _as_ids(column: pa.ChunkedArray | None, count: int) -> pa.Array | pa.ChunkedArray:
    if column is None:
        return pa.nulls(count, pa.string())
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    values = msgspec.to_builtins(_values(column), enc_hook=str)
    return strings([v.encode() if type(v) is str else None if v is None else _encode(v) for v in values], pa.string())


def _as_json(table: pa.Table, count: int) -> pa.Array:
    if not table.num_columns:
        return pa.nulls(count, pa.large_string())
    # Structs encode twice as fast as dicts; their attributes are numbered because a column may have any name.
    keys = {f"f{index}": name for index, name in enumerate(table.column_names)}
    columns = [_values(column) for column in table.columns]
    rows: Iterable[object]
    try:
        rows = map(msgspec.defstruct("Row", list(keys), rename=keys, gc=False), *columns)
    except ValueError:  # A name is repeated, or needs escaping.
        rows = (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))
    return strings(list(map(_encode, rows)), pa.large_string())


def _values(column: pa.ChunkedArray) -> Sequence[object]:
    column = column.cast(_printable(column.type, pa.large_string()))
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        # A bad byte in the metadata must not cost the document.
        return [_mended(value) for value in column.cast(_printable(column.type, pa.large_binary())).to_pylist()]


def _printable(kind: pa.DataType, text: pa.DataType) -> pa.DataType:
    """The type with times as text: Python's cannot hold nanoseconds or far years, and asking imports pandas."""
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return text
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return text
    if pa.types.is_dictionary(kind):
        return _printable(kind.value_type, text)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _printable(field.type, text)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_printable(kind.key_type, text), _printable(kind.item_type, text))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_printable(kind.value_type, text))
    return kind


def _mended(value: object) -> object:
    if isinstance(value, dict):
        return {key: _mended(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(inner) for inner in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
