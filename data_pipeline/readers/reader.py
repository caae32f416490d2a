"""The one way to read a listed file: cut it into parts, and stream each part as batches of records.

Parts and batches depend on the file and the settings alone. Reading yields every record or raises a UserError that
names the file; it never comes up short.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice, repeat
from typing import BinaryIO, TypeVar

import msgspec
import pyarrow as pa

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import json_records, names, records, remote, streams
from data_pipeline.readers.delimited import read_delimited
from data_pipeline.readers.file_tree import RawFile, origin_of
from data_pipeline.readers.json_values import json_values, spans_lines
from data_pipeline.readers.lines import line_batches
from data_pipeline.readers.plain_text import read_text
from data_pipeline.readers.records import Batch
from data_pipeline.readers.shared_fields import with_fields
from data_pipeline.readers.wet import read_wet

PART_BYTES = 64 << 20
AHEAD_BYTES = 4 << 20
_DAMAGE = (*streams.DAMAGE, pa.ArrowException, UnicodeError)

T = TypeVar("T")


class FilePart(msgspec.Struct, frozen=True):
    """A piece of a file that a process can read without the others."""

    file: RawFile
    start: int = 0
    """A byte offset in JSON Lines and plain text; a row group in Parquet."""
    stop: int | None = None
    """Where the part ends, exclusive, in the unit of `start`. None is the end of the file."""


def split(source: Reading, file: RawFile, size: int | None = None) -> list[FilePart]:
    """A file's parts, in order, of about `size` bytes (default: PART_BYTES). Small files are not opened."""
    with naming(file):
        cuts = [] if names.compression_of(file.name) else _cuts(source, file, size or PART_BYTES)
    return [FilePart(file, start, stop) for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


def read(source: Reading, part: FilePart, *, skip: int = 0) -> Iterator[Batch]:
    """Streams a part's batches, but for the first `skip`. The source's `limit` is left to the caller."""
    stream = streamed(part, batches(source, part, skip))
    return (with_fields(batch, part.file.fields, source) for batch in stream) if part.file.fields else stream


def streamed(part: FilePart, items: Generator[T, None, None]) -> Iterator[T]:
    """What is read from a part, with faults named.

    A large file that could not be cut has only one worker, so a thread reads the next batch while that works on this.
    """
    with naming(part.file), closing(items):
        if part != FilePart(part.file) or part.file.size < AHEAD_BYTES:
            yield from items
            return
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item


def _cuts(source: Reading, file: RawFile, part_bytes: int) -> list[int]:
    # Parquet is compressed inside, so a smaller file can already hold several parts.
    if file.format == "parquet" and file.size > part_bytes // 4:
        from data_pipeline.readers.columnar import row_group_sizes

        cuts, total = [], 0
        for index, size in enumerate(row_group_sizes(source, file)):
            if total >= part_bytes:
                cuts.append(index)
                total = 0
            total += size
        return cuts
    can_seek = source.encoding == "utf-8" and not remote.is_http(origin_of(source))
    if file.size <= part_bytes or not can_seek or not _has_a_record_a_line(source, file):
        return []
    return [] if streams.is_compressed(source, file) else list(range(part_bytes, file.size, part_bytes))


def _has_a_record_a_line(source: Reading, file: RawFile) -> bool:
    if file.format not in ("jsonl", "json"):
        return file.format == "text" and _document_per(source) == "line"
    with streams.open_utf8(source, file) as stream:
        return _is_json_lines(file, stream)


def _document_per(source: Reading) -> str:
    return source.document_per or ("line" if source.dataset else "file")


def batches(source: Reading, part: FilePart, skip: int) -> Generator[Batch, None, None]:
    file = part.file
    # The table readers are imported late, so that a worker on JSON Lines loads neither Parquet nor Arrow's kernels.
    if file.format in ("parquet", "arrow"):
        from data_pipeline.readers.columnar import read_table

        yield from read_table(source, file, part.start, part.stop, skip)
    elif file.format == "datasets":
        from data_pipeline.readers.hub_datasets import stream_pieces
        from data_pipeline.readers.tables import table_batches

        yield from table_batches(stream_pieces(source, origin_of(source), file), source, skip)
    elif file.format == "wet":
        with streams.open_content(source, file) as stream:
            yield from read_wet(stream, skip)
    else:
        with streams.open_utf8(source, file) as stream:
            yield from _text_batches(source, part, stream, skip)


def _text_batches(source: Reading, part: FilePart, stream: BinaryIO, skip: int) -> Iterator[Batch]:
    kind = part.file.format
    if kind == "text":
        yield from read_text(stream, _document_per(source), part.start, part.stop, skip)
    elif kind in ("csv", "tsv"):
        yield from read_delimited(stream, source, "," if kind == "csv" else "\t", skip)
    else:
        for values, are_lines in json_batches(part, stream, skip):
            yield json_records.parse(values, source, are_lines=are_lines)


def json_batches(
    part: FilePart, stream: BinaryIO, skip: int, size: int | None = None
) -> Iterator[tuple[list[bytes], bool]]:
    """Each batch's unparsed values, and whether they are the file's lines."""
    if part.start or _is_json_lines(part.file, stream):
        return zip(islice(line_batches(stream, part.start, part.stop, size), skip, None), repeat(True))
    return zip(records.grouped(((value, len(value)) for value in json_values(stream)), skip, size), repeat(False))


def _is_json_lines(file: RawFile, stream: BinaryIO) -> bool:
    return file.format == "jsonl" or not spans_lines(streams.head(stream))


@contextmanager
def naming(file: RawFile) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{file.name}: {error}") from error
    except MemoryError as error:
        # A damaged length field asks for any amount.
        raise UserError(f"{file.name}: out of memory while reading it; if memory is free, it is corrupt") from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{file.name}: cannot be read: {error.strerror}") from error
        kind = " ".join(filter(None, [names.compression_of(file.name), file.format]))
        raise UserError(
            f"{file.name}: cut short, corrupt or not {kind} ({remote.describe(error)}); copy it again, or `exclude` it"
        ) from error
