"""Parquet and Arrow files. Parquet is streamed page by page; Arrow one stored record batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.config.reading import Reading
from data_pipeline.readers import streams
from data_pipeline.readers.file_tree import RawFile
from data_pipeline.readers.records import Batch
from data_pipeline.readers.tables import check_columns, table_batches

_PIECE_BYTES = 4 << 20
# A row group's stated size says little when a dictionary holds the texts, so the rows per piece are capped too.
_PIECE_ROWS = 1024
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class OpenTable(NamedTuple):
    schema: pa.Schema
    pieces: Iterator[pa.RecordBatch]


def row_group_sizes(source: Reading, file: RawFile) -> list[int]:
    with streams.open_seekable(source, file) as stream:
        metadata = pq.ParquetFile(stream).metadata
    return [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]


def read_table(source: Reading, file: RawFile, start: int, stop: int | None, skip: int) -> Iterator[Batch]:
    with open_table(source, file, start, stop) as table:
        check_columns(table.schema, source)
        yield from table_batches(table.pieces, source, skip)


@contextmanager
def open_table(source: Reading, file: RawFile, start: int, stop: int | None) -> Iterator[OpenTable]:
    """Parquet's row groups in [start, stop), or all of an Arrow file."""
    with streams.open_seekable(source, file) as stream:
        yield _open_parquet(stream, start, stop) if file.format == "parquet" else _open_arrow(stream)


def _open_parquet(stream: BinaryIO, start: int, stop: int | None) -> OpenTable:
    parquet = pq.ParquetFile(stream, buffer_size=_PIECE_BYTES, pre_buffer=False, page_checksum_verification=True)
    groups = range(start, parquet.num_row_groups if stop is None else stop)
    return OpenTable(parquet.schema_arrow, _parquet_pieces(parquet, groups))


def _open_arrow(stream: BinaryIO) -> OpenTable:
    """Either layout: the file (Feather), or the stream that `datasets` writes."""
    is_file = stream.read(6) == b"ARROW1"
    # Arrow itself takes a stream that stops between two batches for a whole one.
    if not is_file and streams.tail(stream, len(_END_OF_STREAM)) != _END_OF_STREAM:
        raise EOFError("Arrow's end-of-stream marker is missing")
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    pieces = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    return OpenTable(reader.schema, map(_checked, pieces))


def _checked(piece: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the offsets in a file, and corrupt ones would crash the process."""
    for column in piece.columns:
        # Invalid UTF-8 costs one record later on, not the file.
        as_bytes = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(column.type)
        column.validate()
        (column.view(as_bytes) if as_bytes else column).validate(full=True)
    return piece


def _parquet_pieces(parquet: pq.ParquetFile, groups: range) -> Iterator[pa.RecordBatch]:
    for index in groups:
        group = parquet.metadata.row_group(index)
        # Only the group's totals are used: pyarrow aborts the process when asked about a corrupt column.
        row_bytes = group.total_byte_size // max(group.num_rows, 1)
        rows = min(_PIECE_BYTES // max(row_bytes, 1) + 1, _PIECE_ROWS)
        count = 0
        for piece in parquet.iter_batches(rows, row_groups=[index], use_threads=False):
            count += len(piece)
            yield piece
        if count != group.num_rows:
            raise EOFError(f"row group {index} has {count:,} of its {group.num_rows:,} rows")
