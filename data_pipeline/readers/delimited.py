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

Row = tuple[list[str] | bytes, int]
"""Cells, or the stand-in for an oversized row; and the physical lines that they take."""

_NO_QUOTING = "if quotes are ordinary characters in this file, set `quoting: false`"

_encode = msgspec.json.Encoder().encode


def read_delimited(stream: BinaryIO, source: Reading, usual: str, skip: int) -> Iterator[Batch]:
    """`usual` is the delimiter that the file's ending suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * records.MAX_DOCUMENT_BYTES))
    head = streams.head(stream)
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    # A line that is longer than this comes in pieces, and only as part of an oversized row.
    lines = iter(lambda: text.readline(records.MAX_DOCUMENT_BYTES + 3), "")
    if not (header_and_rest := find_header(lines, source, usual)):
        return
    header, lines = header_and_rest
    rows = _rows(lines, header, source.quoting, only_crlf=head.count(b"\n") == head.count(b"\r\n") > 0)
    (names, height), _ = next(rows)
    if isinstance(names, bytes):
        raise UserError(f"its header has {records.too_large()}; {_NO_QUOTING}")
    layout = _Layout(names, source, header.delimiter)
    preamble: Row = ([], header.line - 1 + height)
    for group in records.grouped(chain([(preamble, 0)], rows), skip):
        batch, line = [], 1
        for cells, height in group:
            if isinstance(cells, bytes):
                batch.append(records.unreadable(line, records.too_large(), cells))
            elif any(map(str.strip, cells)) and not layout.is_header(cells):  # Joined files repeat their header.
                batch.append(layout.record(cells, line))
            line += height
        yield batch_of(batch, line - 1)


class _Oversized(Exception):
    """Takes a row away from the csv module, which would hold all of it."""


def _rows(lines: Iterator[str], header: Header, quoting: bool | None, only_crlf: bool) -> Iterator[tuple[Row, int]]:
    """Each row from the header on, and its size.

    With `only_crlf`, a line end counts as one byte, so that the file has the batches of its twin with line feeds.
    """
    taken: list[str] = []
    start, size, width = header.line, 0, 0

    def feed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            taken.append(line)
            size += len(line) if line.isascii() else len(line.encode(errors="surrogateescape"))
            if size > records.MAX_DOCUMENT_BYTES + 2:
                raise _Oversized
            if only_crlf and line.endswith("\r\n"):
                size -= 1
            yield line

    def check_for_stray_quotes() -> None:
        """Many programs write TSV without quoting, so there two quotes may stand in different rows by chance."""
        is_doubtful = quoting is None and header.delimiter == "\t" and width > 1 and len(taken) > 1
        if is_doubtful and all(line.count("\t") == width - 1 and not line.startswith("\t") for line in taken):
            raise UserError(
                f"the quote in line {start} makes one cell of lines {start} to {start + len(taken) - 1}, but each "
                f"looks like a row. If it is one cell, set `quoting: true`; {_NO_QUOTING}"
            )

    quote = None if quoting is False else '"'
    try:
        while True:
            try:
                for cells in csv.reader(
                    feed(), delimiter=header.delimiter, quotechar=quote, skipinitialspace=header.padded, strict=True
                ):
                    if len(taken) > 1:
                        check_for_stray_quotes()
                    width = width or len(cells)
                    yield (cells, len(taken)), size
                    start, size = start + len(taken), 0
                    taken.clear()
                return
            except _Oversized:
                check_for_stray_quotes()
            height = _pass_row(chain(taken, lines), header, quoted=quoting is not False)
            yield (records.stand_in(taken[0][:80].encode(errors="replace")), height), 0
            start, size = start + height, 0
            taken.clear()
    except csv.Error as error:
        raise UserError(
            f"the row that starts in line {start} has an unbalanced quote ({error}, line {start + len(taken) - 1}): "
            f"{taken[0].strip()[:60]!r}. Correct the row, or copy the file again if it was cut short; {_NO_QUOTING}"
        ) from error


def _pass_row(pieces: Iterator[str], header: Header, quoted: bool) -> int:
    """Consumes one row of any size, as the csv module would delimit it, and returns its number of lines."""
    delimiter, space = re.escape(header.delimiter), " *+" * header.padded
    opened = '"(?:[^"]++|"")*+' if quoted else "(?!)"
    plain = ('(?!")' if quoted else "") + rf"[^{delimiter}\r\n]*+"
    cells = re.compile(
        rf'(?:{space}(?:{opened}"|{plain}){delimiter})*+{space}'
        rf'(?:{opened}(?P<closed>")?|(?P<plain>{plain}))(?P<end>[\r\n]*)'
    )
    # The cell that a piece ends in is carried into the next one as the shortest text that leaves it in that state.
    carried, height = "", 0
    for piece in pieces:
        height += piece.endswith(("\n", "\r"))
        if not (row := cells.fullmatch(carried + piece)):
            raise csv.Error("text follows a closing quote")
        if row["end"]:
            return height
        carried = '""' if row["closed"] else '"' if row["plain"] is None else row["plain"][:1]
    if carried == '"' and quoted:
        raise csv.Error("unexpected end of data")
    return height + 1


class _Layout:
    """Which cell of a row goes where."""

    def __init__(self, names: list[str], source: Reading, delimiter: str) -> None:
        text = find_column(names, source.text_field)
        if text is None:
            raise missing_column(source.text_field, names, " or `quoting`")
        if records.why_not_utf8(delimiter.join(names).encode(errors="surrogateescape")):
            raise UserError("its header has invalid bytes; if the file has another encoding, set `encoding`")
        self._delimiter = delimiter
        self._headers = [[first, *names[1:]] for first in (names[0], f"\ufeff{names[0]}", f'\ufeff"{names[0]}"')]
        self._text, self._id = text, find_column(names, source.id_field)
        self._width = max(index for index, name in enumerate(names) if name.strip()) + 1
        self._others: dict[str, int] = {}
        for index, name in enumerate(map(str.strip, names[: self._width])):
            if index not in (self._text, self._id):
                self._others[name if name not in self._others else f"{name}.{index + 1}"] = index

    def is_header(self, cells: list[str]) -> bool:
        return len(cells) > 1 and cells in self._headers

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
