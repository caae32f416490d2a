"""Finding the header of a CSV or TSV file, and with it the delimiter.

Nothing is guessed from statistics: the header is the first row that has the text column among its cells, and the
delimiter is the one that makes it so. Only titles, which have fewer cells, may stand above it.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers.columns import find_column, missing_column

_MOST_TITLE_LINES = 30
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class Header:
    line: int
    """Where it starts. A quoted name may have line breaks in it."""
    delimiter: str
    padded: bool
    """A space follows each delimiter, and belongs to no cell."""


def find_header(lines: Iterator[str], source: Reading, usual: str) -> tuple[Header, Iterator[str]] | None:
    """The header, and the file's lines from the header on. None if the file has only empty rows."""
    delimiters = source.delimiter or usual + ",\t;|".replace(usual, "")
    passed = sum(1 for _ in islice(lines, (source.header_line or 1) - 1))
    above: list[list[str]] = []
    for number in count(passed + 1):
        if not (line := next(lines, "")):
            break
        if not line.strip(delimiters + '" \r\n') and line.count('"') % 2 == 0:
            continue
        ahead = [line, *_first(lines)] if '"' in line else [line]
        for delimiter in delimiters:
            cells = _cells(ahead, delimiter)
            if find_column(cells, source.text_field) is not None:
                _check_titles(above, cells, delimiter, number)
                spaced = _cells(ahead, delimiter, padded=False)
                padded = len(spaced) > 1 and all(cell.startswith(" ") for cell in spaced[1:])
                return Header(number, delimiter, padded), chain(ahead, lines)
        above.append(ahead)
        lines = chain(ahead[1:], lines)
        if source.header_line or len(above) > _MOST_TITLE_LINES:
            break
    if not above:
        if passed:
            raise UserError(f"it has nothing from line {source.header_line} on; check `header_line`")
        return None
    splits = [max((_cells(ahead, delimiter) for delimiter in delimiters), key=len) for ahead in above]
    columns = next((cells for cells in splits if _filled(cells) > 1), splits[0])
    raise missing_column(source.text_field, columns, "; if those are not its columns, set `delimiter` or `encoding`")


def _first(lines: Iterator[str]) -> Iterator[str]:
    """As many lines as a header may take."""
    size = 0
    while size < _LONGEST_HEADER and (line := next(lines, "")):
        size += len(line)
        yield line


def _check_titles(above: list[list[str]], header: list[str], delimiter: str, number: int) -> None:
    for lines in above:
        if _filled(_cells(lines, delimiter)) >= max(_filled(header), 2):
            raise UserError(
                f"line {number} looks like the header, but above it is a full row: {lines[0].strip()[:60]!r}. "
                f"To pass over what is above it, set `header_line: {number}`"
            )


def _cells(lines: list[str], delimiter: str, padded: bool = True) -> list[str]:
    """The cells of the row that starts in the first of these lines."""
    return next(csv.reader((line[:_LONGEST_HEADER] for line in lines), delimiter=delimiter, skipinitialspace=padded))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
