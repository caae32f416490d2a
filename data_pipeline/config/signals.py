"""Columns that the user's own code gives."""

import re
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator

from data_pipeline.config.section import Names, Section


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w-]{0,59}", name):
        raise ValueError(f"'{name}' cannot name a signal: use letters, digits, - and _, with a letter first")
    return name


SignalName = Annotated[str, AfterValidator(_is_a_name)]


class Signal(Section):
    function: str
    """`FILE.py:FUNCTION`. It gets a record as a mapping, and returns a number, a boolean, a string or None."""
    batched: bool = False
    """The function gets an Arrow table of records instead, and returns an array."""
    files: Names = ()
    """Files of data that the function reads. Changing one computes the column again."""

    @field_validator("function")
    @classmethod
    def _names_a_file_and_a_function(cls, given: str) -> str:
        file, _, name = given.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()) or "://" in file:
            raise ValueError(f"expected a local file and a function in it, such as rules.py:link_share, not '{given}'")
        return given

    def anchored(self, absolute: Callable[[str], str]) -> Self:
        return self.model_copy(update={"function": absolute(self.function), "files": tuple(map(absolute, self.files))})
