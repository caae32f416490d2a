"""The one shape that every reader yields: a row per record, in file order, unreadable ones included.

| text | problem | The record |
|---|---|---|
| a string | null | was read; an empty or null text is "" |
| null | null | lacks the text field |
| null | the reason | is unreadable |

Blank lines and empty rows are not records.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

RECORDS = pa.schema(
    [
        ("line", pa.int64()),  # Where the record starts, from 1 at the start of its batch; null if not line-based.
        ("id", pa.string()),
        ("text", pa.large_string()),
        ("meta", pa.large_string()),  # The remaining fields as a JSON object; null if there are none.
        ("problem", pa.string()),
    ]
)

MAX_DOCUMENT_BYTES = 32 << 20
BATCH_BYTES = 16 << 20
BATCH_RECORDS = 100_000

OVERSIZED = b"\xff\0oversized\0\xff"
"""Starts the stand-in for a record of more than MAX_DOCUMENT_BYTES. No parser takes it, since it is not UTF-8."""

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    """Has the schema RECORDS, and may have no rows."""
    lines: int
    """Physical lines covered, blank ones included; 0 for formats that are not line-based."""
    repaired: int
    """Records in which a lone surrogate became U+FFFD."""


class Record(NamedTuple):
    """One row of RECORDS, with its strings as UTF-8."""

    line: int | None = None
    id: bytes | None = None
    text: bytes | None = None
    meta: bytes | None = None
    problem: bytes | None = None


def stand_in(start: bytes) -> bytes:
    """What takes the place of an oversized record, given its first bytes. It ends up in `unreadable`."""
    return OVERSIZED + start[:80].removeprefix(OVERSIZED)


def unreadable(line: int | None, why: str, raw: bytes, at: int = 0) -> Record:
    """A record set aside. The excerpt around byte `at` is escaped, so that it is safe on a terminal."""
    if raw.startswith(OVERSIZED):
        why, raw, at = too_large(), raw.removeprefix(OVERSIZED), 0
    excerpt = raw[max(0, at - 30) :][:80].strip().decode(errors="replace")
    return Record(line, problem=f"{why}: {excerpt!r}".encode(errors="replace"))


def too_large() -> str:
    return f"more than {MAX_DOCUMENT_BYTES >> 20} MiB, the limit for one record"


def why_not_utf8(raw: bytes) -> tuple[str, int] | None:
    """The fault in bytes that should be text, and its offset."""
    try:
        raw.decode()
    except UnicodeDecodeError as error:
        return "invalid bytes (if the file has another encoding, set `encoding`)", error.start
    return None


def grouped(sized: Iterable[tuple[T, int]], skip: int, most: int | None = None) -> Iterator[list[T]]:
    """Gathers items, given with their bytes of input, into batches, and passes over the first `skip` of those."""
    return islice(_groups(sized, most or BATCH_BYTES), skip, None)


def _groups(sized: Iterable[tuple[T, int]], most: int) -> Iterator[list[T]]:
    group: list[T] = []
    total = 0
    for item, size in sized:
        if group and (total + size > most or len(group) == BATCH_RECORDS):
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group


def batch_of(records: Sequence[Record], lines: int = 0) -> Batch:
    line, *rest = ([record[column] for record in records] for column in range(len(RECORDS)))
    return Batch(table_of(line, *rest), lines, 0)  # type: ignore[arg-type]


def table_of(lines: Sequence[int | None], *columns: Sequence[bytes | None]) -> pa.Table:
    """A RECORDS table from its columns. `lines` is all numbers or all None."""
    if lines and lines[0] is not None:
        first = pa.Array.from_buffers(pa.int64(), len(lines), [None, pa.py_buffer(np.array(lines, np.int64))])
    else:
        first = pa.nulls(len(lines), pa.int64())
    return pa.Table.from_arrays([first, *map(strings, columns, RECORDS.types[1:])], schema=RECORDS)


def strings(values: Sequence[bytes | None], kind: pa.DataType) -> pa.Array:
    """An array of valid UTF-8 values, built from buffers because `pa.array` imports pandas."""
    count = len(values)
    if not count or (values[0] is None and values.count(None) == count):
        return pa.nulls(count, kind)
    valid = None
    try:
        data = b"".join(values)  # type: ignore[arg-type]
    except TypeError:
        valid = pa.py_buffer(np.packbits([value is not None for value in values], bitorder="little"))
        values = [value or b"" for value in values]
        data = b"".join(values)
    offsets = np.zeros(count + 1, np.int32 if kind == pa.string() else np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, count), out=offsets[1:])  # type: ignore[arg-type]
    return pa.Array.from_buffers(kind, count, [valid, pa.py_buffer(offsets), pa.py_buffer(data)])
