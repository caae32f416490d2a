"""The one way to read a listed file: cut it into parts, and stream each part as batches of records.

Parts and batches depend on the file and the settings alone. Reading yields every record or raises a UserError that
names the file; it never comes up short.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, pairwise

import msgspec
import pyarrow as pa

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import json_records, names, remote, streams
from data_pipeline.readers.lines import line_batches
from data_pipeline.readers.listing import RawFile, origin_of
from data_pipeline.readers.records import Batch

PART_BYTES = 64 << 20


class Part(msgspec.Struct, frozen=True):
    """A piece of a file that a process can read without the others."""

    file: RawFile
    start: int = 0
    """A byte offset in JSON Lines; a row group in Parquet."""
    stop: int | None = None
    """Likewise, and exclusive. None is the end of the file."""


def split(source: Reading, file: RawFile) -> list[Part]:
    """A file's parts, in order. Small files are not opened."""
    with _naming(file):
        cuts = [] if names.compression_of(file.name) else _cuts(source, file)
    return [Part(file, start or 0, stop) for start, stop in pairwise([0, *cuts, None])]


def read(source: Reading, part: Part, *, skip: int = 0) -> Iterator[Batch]:
    """Streams a part's batches, but for the first `skip`. The source's `limit` is left to the caller."""
    with _naming(part.file):
        yield from _batches(source, part, skip)


def _cuts(source: Reading, file: RawFile) -> list[int]:
    # Parquet is compressed inside, so a smaller file can already hold several parts.
    if file.format == "parquet" and file.size > PART_BYTES // 4:
        from data_pipeline.readers.columnar import row_group_sizes

        cuts, total = [], 0
        for index, size in enumerate(row_group_sizes(source, file)):
            if total >= PART_BYTES:
                cuts.append(index)
                total = 0
            total += size
        return cuts
    can_seek = source.encoding == "utf-8" and not remote.is_http(origin_of(source))
    if file.size > PART_BYTES and can_seek and file.format in ("jsonl", "json"):
        return list(range(PART_BYTES, file.size, PART_BYTES))
    return []


def _batches(source: Reading, part: Part, skip: int) -> Iterator[Batch]:
    file = part.file
    if file.format in ("parquet", "arrow"):
        from data_pipeline.readers import columnar

        if file.format == "parquet":
            yield from columnar.read_parquet(source, file, part.start, part.stop, skip)
        else:
            yield from columnar.read_arrow(source, file, skip)
    elif file.format in ("jsonl", "json"):
        with streams.open_utf8(source, file) as stream:
            for lines in islice(line_batches(stream, part.start, part.stop), skip, None):
                yield json_records.parse(lines, source, are_lines=True)
    else:
        raise UserError(f"there is no reader for {file.format}")


@contextmanager
def _naming(file: RawFile) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{file.name}: {error}") from error
    except MemoryError:
        raise
    except (*streams.DAMAGE, pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{file.name}: cannot be read: {error.strerror}") from error
        kind = " ".join(filter(None, [names.compression_of(file.name), file.format]))
        raise UserError(
            f"{file.name}: cut short, corrupt or not {kind} ({remote.describe(error)}); copy it again, or `exclude` it"
        ) from error
