"""Calls a user's function on records, and makes one column of what it returns."""

import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.user_code.loading import loaded
from data_pipeline.user_code.sources import UserFunction

# From the narrowest. A column of several of these takes the widest, and true is then 1.
_NUMBERS = (pa.bool_(), pa.int64(), pa.float64())


class FunctionFailed(Exception):
    def __init__(self, cause: str, rows: tuple[int, int] | None) -> None:
        """`rows` are the first and last record that it was given. None: it failed while it was imported."""
        super().__init__(cause)
        self.rows = rows


def call_on_records(function: UserFunction, shard: pa.Table, id_field: str, *, batched: bool) -> pa.Array:
    """`shard` has each record's `text`, `id`, and other fields as JSON in `meta`."""
    values: list[Any] = []
    rows: tuple[int, int] | None = None
    try:
        with loaded(function) as call:
            if not len(shard):
                return pa.nulls(0)
            rows = 0, len(shard) - 1
            if batched:
                return _column_of_batch(call(_as_table(shard, id_field)), len(shard))
            for record, text in zip(_fields(shard, id_field), shard["text"].to_pylist(), strict=True):
                record["text"] = text
                values.append(call(record))
            return _column_of(values)
    except (FunctionFailed, UserError):
        raise
    except (Exception, SystemExit) as error:
        rows = (len(values), len(values)) if rows and not batched else rows
        raise FunctionFailed(_users_traceback(error), rows) from None


def common_type(types: Iterable[pa.DataType]) -> pa.DataType | None:
    """None if strings are mixed with numbers."""
    kinds = set(types) - {pa.null()}
    if len(kinds) <= 1:
        return kinds.pop() if kinds else pa.null()
    return None if pa.string() in kinds else max(kinds, key=_NUMBERS.index)


def kind_of(type: pa.DataType) -> str:
    return "strings" if type == pa.string() else "booleans" if type == pa.bool_() else "numbers"


def _fields(shard: pa.Table, id_field: str) -> list[dict[str, Any]]:
    records = msgspec.json.decode(f"[{','.join(shard['meta'].fill_null('{}').to_pylist())}]")
    if shard["id"].null_count < len(shard):
        for record, id in zip(records, shard["id"].to_pylist(), strict=True):
            if id is not None:
                record[id_field] = id
    return records


def _as_table(shard: pa.Table, id_field: str) -> pa.Table:
    """A field whose values are of mixed types is given as JSON text."""
    has_fields = min(shard["meta"].null_count, shard["id"].null_count) < len(shard)
    records, columns = _fields(shard, id_field) if has_fields else [], {"text": shard["text"]}
    for name in dict.fromkeys(name for record in records for name in record if name != "text"):
        values = [record.get(name) for record in records]
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array(
                [None if value is None else msgspec.json.encode(value).decode() for value in values]
            )
    return pa.table(columns)


def _column_of(values: list[Any]) -> pa.Array:
    if {str, float} <= (kinds := set(map(type, values))):
        values = [None if value != value else value for value in values]  # NaN, as pandas gives for a missing string.
        kinds = set(map(type, values))
    types = {kind: _arrow_type(kind) for kind in kinds}

    def first(test: Callable[[pa.DataType | None], bool]) -> int:
        return next(row for row, value in enumerate(values) if test(types[type(value)]))

    if None in types.values():
        row = first(lambda arrow_type: arrow_type is None)
        cause = f"it returned a {type(values[row]).__name__}, not a number, boolean, string or None"
        raise FunctionFailed(cause, (row, row))
    if (common := common_type(types.values())) is None:
        row = max(first(lambda arrow_type: arrow_type == pa.string()), first(lambda arrow_type: arrow_type in _NUMBERS))
        raise FunctionFailed(
            f"it returned {values[row]!r:.80}, which mixes strings and numbers in one column", (row, row)
        )
    convert = {pa.bool_(): bool, pa.int64(): int, pa.float64(): float}.get(common)
    if convert and types.keys() - {convert, type(None)}:
        values = [None if value is None else convert(value) for value in values]
    try:
        return pa.array(values, common, from_pandas=True)
    except (OverflowError, UnicodeError) as error:
        raise FunctionFailed(f"it returned a value that cannot be stored: {error}", (0, len(values) - 1)) from None


def _arrow_type(kind: type) -> pa.DataType | None:
    kinds: tuple[Any, ...] = (type(None), (bool, np.bool_), (int, np.integer), (float, np.floating), str)
    for arrow_type, python_types in zip((pa.null(), *_NUMBERS, pa.string()), kinds, strict=True):
        if issubclass(kind, python_types):
            return arrow_type
    return None


def _column_of_batch(result: Any, records: int) -> pa.Array:
    """Takes an Arrow, NumPy or pandas array, or a list."""
    if isinstance(result, pa.Array | pa.ChunkedArray):
        values = result.to_pylist()
    elif hasattr(result, "sort_index") and result.ndim == 1:  # A pandas Series, whose index says which record is which.
        is_reordered = len(result) == records and set(result.index) == set(range(records))
        values = pa.array(result.sort_index() if is_reordered else result, from_pandas=True).to_pylist()
    else:
        values = result.tolist() if hasattr(result, "tolist") else result
    if not isinstance(values, list | tuple) or len(values) != records:
        returned = f"{len(values):,} values" if isinstance(values, list | tuple) else f"a {type(result).__name__}"
        raise FunctionFailed(f"it returned {returned}, not an array of {records:,}", (0, records - 1))
    return _column_of(list(values))


def _users_traceback(error: BaseException) -> str:
    """The traceback without the frames of this package, and of the import system, that lead to the user's code."""
    frames = error.__traceback__
    while frames and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _is_ours(file: str) -> bool:
    return Path(file).parent == Path(__file__).parent or "importlib" in file or file.endswith("contextlib.py")
