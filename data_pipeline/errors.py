"""The errors that users see as one message, without a traceback."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# Controls, line breaks, the marks that reorder a line, and the stand-ins for a file name's undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\n-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(Exception):
    """Something the user can put right. The message names the file or setting, the cause and, if known, the fix."""


class DamagedFile(UserError):
    """A stored file is missing, or is not what was written."""


@contextmanager
def naming(setting: str) -> Iterator[None]:
    """Puts the setting at fault before the message of a library, which knows no settings."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{setting}: {error}") from None


def suggestion(given: str, known: Sequence[str], listing: str = "there are") -> str:
    """For a name that is not among the known ones: the nearest of them, or else all."""
    nearest = difflib.get_close_matches(given, known, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"{listing}: {', '.join(known)}"


def how_to_install(extra: str) -> str:
    """By path, because the project is not on PyPI."""
    return f'in a clone of data-pipeline, run: pip install ".[{extra}]"'


def cause_of(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the words of the validator that raised it."""
    return error["msg"].removeprefix("Value error, ")


def one_line(text: str) -> str:
    """Spells out whatever in a file's name or a record's text could start a line or steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def file_and_line(file: str, row: int, line: int | None) -> str:
    """Names a raw record: by its line, or by its row in a format without lines."""
    return f"{one_line(file)}, {f'row {row}' if line is None else f'line {line}'}"
