"""What a search of a disk or a store returns, and what a reader is told of one file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from data_pipeline.config.reading import Reading


class Entry(NamedTuple):
    location: str
    size: int
    stamp: str


@dataclass
class FileTree:
    files: dict[str, Entry] = field(default_factory=dict)
    """By name relative to the source, without hidden files and markers."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Name to reason, for what cannot be read whatever its name."""
    named: bool = False
    """The user named this one file, so it is data even if it is called README."""
    root: str = ""
    """The location of the folder that was searched."""
    pattern: Sequence[str] = ()
    """The parts of the glob below `root`."""
    folders: set[str] = field(default_factory=set)
    """In a store, the location of every folder below `root`, hidden or not, so that it need not be asked again."""
    partitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name, the fields that a table's log gives to all records of a file."""


class RawFile(msgspec.Struct, frozen=True):
    name: str
    """POSIX path relative to the folder or to the glob's fixed prefix; the base name for a single file."""
    size: int
    """Bytes; 0 if unknown."""
    stamp: str
    """Changes whenever the bytes or `fields` may have."""
    location: str = ""
    """Where the readers open it. Not part of its identity."""
    format: str = ""
    """Which reader it gets: a value of the `format` setting, or "datasets" if that library streams it."""
    fields: str = ""
    """A JSON object of the fields that all its records have by its place, such as `score=3/`; empty if none."""


def origin_of(source: Reading) -> str:
    return (source.path or source.dataset or "").removeprefix("file://")
