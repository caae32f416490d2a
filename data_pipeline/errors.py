"""The errors that users see as one message, without a traceback."""

from collections.abc import Mapping
from typing import Any


class UserError(Exception):
    """Something the user can put right. The message names the file or setting, the cause and, if known, the fix."""


class DamagedFile(UserError):
    """A stored file is missing, or is not what was written."""


def how_to_install(extra: str) -> str:
    """By path, because the project is not on PyPI."""
    return f'in a clone of data-pipeline, run: pip install ".[{extra}]"'


def cause_of(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the words of the validator that raised it."""
    return error["msg"].removeprefix("Value error, ")


def file_and_line(file: str, row: int, line: int | None) -> str:
    """Names a raw record: by its line, or by its row in a format without lines."""
    return f"{file}, row {row}" if line is None else f"{file}, line {line}"
