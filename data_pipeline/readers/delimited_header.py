"""Finding the header of a CSV or TSV file, and with it the delimiter.

Nothing is guessed from statistics: the header is the first line that has the text column among its cells, and the
delimiter is the one that makes it so. Only titles, which have fewer cells, may stand above it.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers.columns import find_column, missing_column

_MOST_TITLE_LINES = 30
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class Header:
    text: str
    """The physical line."""
    line: int
    delimiter: str
    padded: bool
    """A space follows each delimiter, and belongs to no cell."""


def find_header(lines: Iterator[str], source: Reading, usual: str) -> Header | None:
    """Consumes lines up to and including the header. None if the file has only empty rows."""
    delimiters = source.delimiter or usual + ",\t;|".replace(usual, "")
    passed = sum(1 for _ in islice(lines, (source.header_line or 1) - 1))
    above: list[str] = []
    for number, line in enumerate(lines, passed + 1):
        if not line.strip(delimiters + '" \r\n'):
            continue
        for delimiter in delimiters:
            cells = _cells(line, delimiter)
            if find_column(cells, source.text_field) is not None:
                _check_titles(above, cells, delimiter, number)
                return Header(line, number, delimiter, len(cells) > 1 and all(c.startswith(" ") for c in cells[1:]))
        above.append(line[:_LONGEST_HEADER])
        if source.header_line or len(above) > _MOST_TITLE_LINES:
            break
    if not above:
        if passed:
            raise UserError(f"it has nothing from line {source.header_line} on; check `header_line`")
        return None
    splits = [max((_cells(line, delimiter) for delimiter in delimiters), key=len) for line in above]
    columns = next((cells for cells in splits if _filled(cells) > 1), splits[0])
    raise missing_column(source.text_field, columns, "; if those are not its columns, set `delimiter` or `encoding`")


def _check_titles(above: list[str], header: list[str], delimiter: str, number: int) -> None:
    for line in above:
        if _filled(_cells(line, delimiter)) >= max(_filled(header), 2):
            raise UserError(
                f"line {number} looks like the header, but above it is a full row: {line.strip()[:60]!r}. "
                f"To pass over what is above it, set `header_line: {number}`"
            )


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter))
    # After a space, the csv module leaves the quotes on.
    return [cell.replace('"', "") if cell.startswith(' "') else cell for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
