"""Keeps what any pipeline has written from being read as data, unless the `path` asks for it."""

from collections.abc import Sequence

from fsspec import AbstractFileSystem

from data_pipeline.errors import UserError
from data_pipeline.readers import names
from data_pipeline.store.marker import is_output

AN_OUTPUT = "the output folder of a pipeline; to read from it, give a folder inside it as the `path`"


def is_passed_over(store: AbstractFileSystem, folder: str, depth: int, pattern: Sequence[str]) -> bool:
    """Whether `folder`, which lies `depth` folders below the start of a search for `pattern`, is an output to avoid.

    A pattern that spells out a name inside it, as `*/out/web/exports` does, leads there on purpose.
    """
    on_purpose = "**" not in pattern[:depth] and not all(map(names.is_glob, pattern[depth:]))
    if on_purpose or not is_output(store, folder):
        return False
    if not depth:
        raise UserError(f"{folder} is {AN_OUTPUT}")
    return True
