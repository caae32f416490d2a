"""What a search of a disk or a store returns, before any name is judged."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Entry(NamedTuple):
    location: str
    size: int
    stamp: str


@dataclass
class Found:
    files: dict[str, Entry] = field(default_factory=dict)
    """By name relative to the source, without hidden files and markers."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Name to reason, for what cannot be read whatever its name."""
    named: bool = False
    """The user named this one file, so it is data even if it is called README."""
