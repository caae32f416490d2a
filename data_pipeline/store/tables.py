"""Parquet files with checksummed pages. Reading one that is missing or damaged raises `DamagedFile`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.errors import DamagedFile
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.store.place import Place

GROUP_ROWS = 1 << 18


def write_table(place: Place, table: pa.Table, *, compression: str = "zstd") -> None:
    write_tables(place, table.schema, [table], compression=compression)


def write_tables(
    place: Place, schema: pa.Schema, tables: Iterable[pa.Table], *, compression: str = "zstd", durable: bool = False
) -> None:
    """One file from a stream of tables, small ones joined so that row groups stay large."""
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with (
        place.writing(durable=durable) as staged,
        pq.ParquetWriter(staged, schema, compression=compression, **options) as writer,
    ):
        held, rows = [], 0
        for table in tables:
            held.append(table)
            rows += len(table)
            if rows >= GROUP_ROWS:
                writer.write_table(pa.concat_tables(held))
                held, rows = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def read_table(place: Place, columns: list[str] | None = None) -> pa.Table:
    with _opened(place) as file:
        table = file.read(columns, use_threads=False)
        _check_whole(
            place, len(table) == file.metadata.num_rows and table.column_names == (columns or table.column_names)
        )
        return table


def read_tables(places: Iterable[Place], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """In order, reading a few ahead."""
    with ThreadPoolExecutor(2) as threads:
        yield from ordered_map(threads, lambda place: read_table(place, columns), places, ahead=4)


def read_groups(place: Place, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """One file, a row group at a time."""
    with _opened(place) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns, use_threads=False)


def read_arrays(place: Place, *columns: str) -> list[np.ndarray]:
    return [column.to_numpy() for column in read_table(place, list(columns)).columns]


def is_intact(place: Place) -> bool:
    # Fetched first, so that a failing network cannot pass for damage.
    content = place.read() or b""
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        table = file.read(use_threads=False)
        return len(table) == file.metadata.num_rows and table.column_names == file.schema_arrow.names
    except (pa.ArrowException, OSError, ValueError):
        return False


def _check_whole(place: Place, whole: bool) -> None:
    if not whole:
        raise DamagedFile(f"{place} is damaged: it lacks rows or columns")


@contextmanager
def _opened(place: Place) -> Iterator[Any]:
    try:
        with pa.OSFile(place.path) if place.is_local else place.open() as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True)
    except FileNotFoundError:
        raise DamagedFile(f"{place} is missing") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedFile(f"{place} is damaged: {error}") from error
