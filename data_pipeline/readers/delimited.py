"""CSV and TSV. Every cell is text, so `NA` and `007` stay as they are.

Python's csv module does the parsing, because its strict mode notices a quote that is not closed where it should be.
Such a quote swallows the rows after it, so it fails the file; a row with the wrong number of cells costs that row.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import msgspec

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import records, streams
from data_pipeline.readers.columns import find_column, missing_column
from data_pipeline.readers.delimited_header import Header, find_header
from data_pipeline.readers.records import Batch, Record, batch_of

Row = tuple[list[str], int]
"""Cells, and the physical lines that they take."""

_NO_QUOTING = "if quotes are ordinary characters in this file, set `quoting: false`"
_NUMBER = re.compile(r"\d+")

_encode = msgspec.json.Encoder().encode


def read_delimited(stream: BinaryIO, source: Reading, usual: str, skip: int) -> Iterator[Batch]:
    """`usual` is the delimiter that the file's ending suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * records.MAX_DOCUMENT_BYTES))
    lines = _lines(stream)
    header = find_header(lines, source, usual)
    if header is None:
        return
    rows = _rows(chain([header.text], lines), header, source.quoting)
    (names, height), _ = next(rows)
    layout = _Layout(names, source, header.delimiter)
    preamble: Row = ([], header.line - 1 + height)
    for group in records.grouped(chain([(preamble, 0)], rows), skip):
        found, line = [], 1
        for cells, height in group:
            # Joined files repeat their header.
            if any(map(str.strip, cells)) and not layout.is_header(cells):
                found.append(layout.record(cells, line))
            line += height
        yield batch_of(found, line - 1)


def _lines(stream: BinaryIO) -> Iterator[str]:
    head = streams.head(stream)
    # Writers end rows with CRLF and leave the cells alone. Where no bare LF is left, the cells were converted too.
    converted = b"\r" in head and head.count(b"\n") == head.count(b"\r\n")
    ending = "\r\n" if b"\n" in head else "\r"
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    for number, line in enumerate(iter(lambda: text.readline(records.MAX_DOCUMENT_BYTES + 3), ""), 1):
        if len(line) > records.MAX_DOCUMENT_BYTES + 2:
            raise records.too_large(f"line {number}")
        yield line.replace(ending, "\n") if converted else line


def _rows(lines: Iterator[str], header: Header, quoting: bool | None) -> Iterator[tuple[Row, int]]:
    """Each row from the header on, and its size."""
    taken: list[str] = []
    start, size, width = header.line, 0, 0

    def feed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line) if line.isascii() else len(line.encode(errors="surrogateescape"))
            if size > records.MAX_DOCUMENT_BYTES + 2:
                raise records.too_large(f"line {start}", f"split it, or close its quote; {_NO_QUOTING}")
            taken.append(line)
            yield line

    quote = None if quoting is False else '"'
    try:
        for cells in csv.reader(
            feed(), delimiter=header.delimiter, quotechar=quote, skipinitialspace=header.padded, strict=True
        ):
            width = width or len(cells)
            if len(taken) > 1 and quoting is None and _are_whole_rows(taken, header.delimiter, width):
                raise UserError(
                    f"the quote in line {start} makes one cell of lines {start} to {start + len(taken) - 1}, but each "
                    f"looks like a row. If it is one cell, set `quoting: true`; {_NO_QUOTING}"
                )
            yield (cells, len(taken)), size
            start, size = start + len(taken), 0
            taken.clear()
    except csv.Error as error:
        raise UserError(
            f"the row that starts in line {start} has an unbalanced quote ({error}, line {start + len(taken) - 1}): "
            f"{taken[0].strip()[:60]!r}. Correct the row, or copy the file again if it was cut short; {_NO_QUOTING}"
        ) from error


def _are_whole_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether two stray quotes, rather than a cell with line breaks, may be what joined these lines."""
    if width < 2 or any(line.count(delimiter) != width - 1 for line in lines):
        return False
    # Prose has commas, and code has tabs at the start of a line; so ask for one more sign that these are rows.
    columns = list(zip(*(line.strip("\r\n").split(delimiter) for line in lines), strict=True))
    if delimiter == "\t" and all(columns[0]):
        return True
    return any(_is_a_series(column) for column in columns)


def _is_a_series(cells: tuple[str, ...]) -> bool:
    """Whether the cells are alike but for a number, as ids, dates and labels are."""
    return all(cells) and len({_NUMBER.sub("0", cell) for cell in cells}) == 1 and '"' not in cells[0]


class _Layout:
    """Which cell of a row goes where."""

    def __init__(self, names: list[str], source: Reading, delimiter: str) -> None:
        text = find_column(names, source.text_field)
        if text is None:
            raise missing_column(source.text_field, names, " or `quoting`")
        if records.why_not_utf8(delimiter.join(names).encode(errors="surrogateescape")):
            raise UserError("its header has invalid bytes; if the file has another encoding, set `encoding`")
        self._names, self._delimiter = names, delimiter
        self._marked_names = [f"\ufeff{names[0]}", *names[1:]]
        self._text, self._id = text, find_column(names, source.id_field)
        self._width = max(index for index, name in enumerate(names) if name.strip()) + 1
        self._others: dict[str, int] = {}
        for index, name in enumerate(map(str.strip, names[: self._width])):
            if index not in (self._text, self._id):
                self._others[name if name not in self._others else f"{name}.{index + 1}"] = index

    def is_header(self, cells: list[str]) -> bool:
        return len(cells) > 1 and cells in (self._names, self._marked_names)

    def record(self, cells: list[str], line: int) -> Record:
        if len(cells) != self._width and (len(cells) < self._width or any(map(str.strip, cells[self._width :]))):
            why = f"{len(cells)} cells where the header has {self._width} (check `delimiter` and `quoting`)"
            return records.unreadable(line, why, self._raw(cells))
        try:
            name = None if self._id is None else cells[self._id].encode() or None
            meta = _encode({key: cells[index] for key, index in self._others.items()}) if self._others else None
            return Record(line, name, cells[self._text].encode(), meta)
        except UnicodeEncodeError:
            why, at = records.why_not_utf8(self._raw(cells)) or ("invalid bytes", 0)
            return records.unreadable(line, why, self._raw(cells), at)

    def _raw(self, cells: list[str]) -> bytes:
        return self._delimiter.join(cells).encode(errors="surrogateescape")
