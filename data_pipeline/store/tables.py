"""Parquet files with a digest of each column's values. Reading a missing or damaged one raises `DamagedFile`.

Parquet's own checksums leave out the footer, where one flipped bit can change a column's type. Digests of the values
cover everything, and still allow reading one column alone.
"""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from data_pipeline.errors import DamagedFile
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.store.place import Place

GROUP_ROWS = 1 << 18
DIGESTS_KEY = b"data_pipeline.digests"


class DamagedTable(DamagedFile):
    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


def write_table(place: Place, table: pa.Table, *, compression: str = "zstd", durable: bool = False) -> None:
    write_tables(place, table.schema, [table], compression=compression, durable=durable)


def write_tables(
    place: Place, schema: pa.Schema, tables: Iterable[pa.Table], *, compression: str = "zstd", durable: bool = False
) -> None:
    """One file from a stream of tables, in row groups of a bounded number of rows."""
    options = {"compression": compression, "use_dictionary": False, "write_statistics": False}
    with place.writing(durable=durable) as staged, pq.ParquetWriter(staged, schema, **options) as writer:
        digests = []
        for group in in_groups(schema, tables):
            writer.write_table(group)
            digests.append(column_digests(group))
        writer.add_key_value_metadata({DIGESTS_KEY: json.dumps(digests)})


def write_stream(place: Place, tables: Iterator[pa.Table], *, durable: bool = False) -> pa.Schema:
    """Writes the tables as one file, with the schema of the first."""
    first = next(tables)
    write_tables(place, first.schema, chain([first], tables), durable=durable)
    return first.schema


def read_table(place: Place, columns: list[str] | None = None) -> pa.Table:
    return pa.concat_tables(list(read_groups(place, columns)))


def read_tables(places: Iterable[Place], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """In order, reading a few ahead."""
    with ThreadPoolExecutor(2) as threads:
        yield from ordered_map(threads, lambda place: read_table(place, columns), places, ahead=4)


def read_joined(places: Iterable[Place], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Several files, in the row groups that one file of all their rows would have."""
    tables = read_tables(places, columns)
    first = next(tables)
    return in_groups(first.schema, chain([first], tables))


def read_groups(place: Place, columns: list[str] | None = None, rows: range | None = None) -> Iterator[pa.Table]:
    """One file, or some `rows` of it, a row group at a time."""
    try:
        with pa.OSFile(place.path) if place.is_local else place.open() as stream:
            yield from _checked_groups(stream, columns, rows)
    except FileNotFoundError:
        raise DamagedTable(f"{place} is missing", place.path) from None
    except _DAMAGE as error:
        raise DamagedTable(f"{place} is damaged ({str(error).strip()})", place.path) from error


def read_row(place: Place, number: int, columns: list[str] | None = None) -> dict[str, Any]:
    for group in read_groups(place, columns, range(number, number + 1)):
        return group.to_pylist()[0]
    raise DamagedFile(f"{place} has too few rows")


def read_arrays(place: Place, *columns: str) -> list[np.ndarray]:
    return [column.to_numpy() for column in read_table(place, list(columns)).columns]


def stored_digests(place: Place) -> list[dict[str, str]]:
    """For each row group, the digest of each column that the file was written with."""
    with place.open() as stream:
        return json.loads(pq.read_metadata(stream).metadata[DIGESTS_KEY])


def is_intact(place: Place) -> bool:
    # Fetched first, so that a failing network cannot pass for damage.
    content = place.read() or b""
    try:
        for _ in _checked_groups(pa.BufferReader(content), None):
            pass
    except MemoryError:  # Arrow's is among its own exceptions, and says nothing about the file.
        raise
    except _DAMAGE:
        return False
    return True


def column_digests(table: pa.Table) -> dict[str, str]:
    """A digest of each column's type and values, however Arrow happens to hold them."""
    return {name: _digest(column) for name, column in zip(table.column_names, table.columns, strict=True)}


_DAMAGE = (pa.ArrowException, OSError, ValueError, LookupError)


def in_groups(schema: pa.Schema, tables: Iterable[pa.Table], size: int | None = None) -> Iterator[pa.Table]:
    """The tables' rows, `size` at a time: by default, as many as a row group holds."""
    size = size or GROUP_ROWS
    held, rows, started = [], 0, False
    for table in tables:
        held.append(table)
        rows += len(table)
        while rows >= size:
            joined = pa.concat_tables(held)
            yield joined[:size]
            held, rows, started = [joined[size:]], rows - size, True
    if rows or not started:
        yield pa.concat_tables(held) if held else schema.empty_table()


def side_by_side(*streams: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins the columns of tables that come in equal groups of rows. Of two with one name, the later stays."""
    for groups in zip(*streams, strict=True):
        yield pa.table({name: group[name] for group in groups for name in group.column_names})


def in_pieces(tables: Iterable[pa.Table], sizes: Iterable[int]) -> Iterator[pa.Table]:
    """The tables' rows, in pieces of these sizes."""
    tables = iter(tables)
    held: list[pa.Table] = []
    for size in sizes:
        while sum(map(len, held)) < size:
            held.append(next(tables))
        joined = pa.concat_tables(held)
        yield joined[:size]
        held = [joined[size:]] if len(joined) > size else []


def _checked_groups(stream: Any, columns: list[str] | None, rows: range | None = None) -> Iterator[pa.Table]:
    file, stop = pq.ParquetFile(stream), 0
    for number, digests in enumerate(json.loads((file.metadata.metadata or {})[DIGESTS_KEY])):
        start, stop = stop, stop + file.metadata.row_group(number).num_rows
        if rows and not (start < rows.stop and rows.start < stop):
            continue
        group = file.read_row_group(number, columns, use_threads=False)
        if column_digests(group) != {name: digests[name] for name in columns or digests}:
            raise ValueError("its values are not those that were written")
        yield group[max(rows.start - start, 0) : rows.stop - start] if rows else group


def _digest(column: pa.ChunkedArray) -> str:
    nulls, lengths, values = xxhash.xxh3_64(), xxhash.xxh3_64(), xxhash.xxh3_64()
    some = 0 < column.null_count < len(column)
    for chunk in filter(len, column.chunks):
        if some:
            nulls.update(_bytes(chunk.is_null()))
        if chunk.null_count == len(chunk):
            continue
        chunk = chunk.drop_null() if chunk.null_count else chunk
        if chunk.type in (pa.string(), pa.large_string(), pa.large_binary()):
            lengths.update(_bytes(pc.binary_length(chunk)))
        values.update(_bytes(chunk))
    parts = column.type, len(column), column.null_count, nulls.intdigest(), lengths.intdigest(), values.intdigest()
    return xxhash.xxh3_128_hexdigest(" ".join(map(str, parts)).encode())


def _bytes(array: pa.Array) -> pa.Buffer:
    """The values of an array without nulls, back to back."""
    array = array.cast(pa.uint8()) if array.type == pa.bool_() else array
    *others, data = array.buffers()
    if len(others) == 1:
        return data.slice(array.offset * array.type.byte_width, len(array) * array.type.byte_width)
    offsets = np.frombuffer(
        others[1], np.int32 if array.type == pa.string() else np.int64, array.offset + len(array) + 1
    )
    return data.slice(offsets[array.offset], offsets[-1] - offsets[array.offset])
