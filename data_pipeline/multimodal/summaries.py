"""What is stored about a multimodal source: its parts, what became of their records, and its dataset."""

from typing import Any

import pyarrow as pa
from msgspec import Struct

from data_pipeline.formats.published import StoredFile

FATES = pa.schema(
    [
        ("file", pa.string()),
        ("row", pa.int64()),
        ("line", pa.int64()),
        ("id", pa.string()),
        ("media", pa.string()),
        ("drop_reason", pa.string()),
        ("problem", pa.string()),
        ("task", pa.string()),
        ("images", pa.int32()),
        ("seconds", pa.float64()),
        ("split", pa.string()),
        ("shard", pa.string()),
        ("key", pa.string()),
    ]
)
"""A row for each record."""


class MediaPart(Struct, frozen=True):
    """The unit of work: a run of an annotation file's records, or a tar."""

    key: str
    """Changes with its records, its media files' stamps and the settings."""
    file: str
    size: int
    """Bytes of media."""


class Pairing(Struct, frozen=True):
    raw_state: str
    fingerprint: str
    parts: list[MediaPart]
    stamps: dict[str, str]
    """The stamps of the annotation files and tars."""
    media_files: int
    skipped: str
    """The fingerprint of the files that are not read, which changes only the notices."""
    notices: list[str]


class TarShard(Struct, frozen=True):
    name: str
    """The fingerprint of its bytes, and `.tar`."""
    split: str
    samples: int
    tar: StoredFile
    idx: StoredFile

    @property
    def files(self) -> dict[str, StoredFile]:
        return {self.name: self.tar, f"{self.name}.idx": self.idx}


class Tally(Struct, frozen=True):
    """What became of the records of one part, or of all."""

    fingerprint: str
    """The fingerprint of its fates, which name its shards."""
    read: int
    with_media: int
    """How many of the kept records have media."""
    dropped: dict[str, int]
    problems: dict[str, list[str]]
    """The first few of each reason."""
    sample_types: list[str]
    shards: list[TarShard]


class MediaDataset(Struct, frozen=True):
    """`current.json`. Paths are relative to the output folder."""

    kind: str
    source: str
    fingerprint: str
    energon: str
    documents: str
    read: int
    kept: int
    dropped: dict[str, int]
    splits: dict[str, int]
    sample_type: str
    tokens: int | None
    """In the samples that fit the sequence length. None without a processor."""
    settings: dict[str, Any]
    files: dict[str, StoredFile]

    @property
    def folder(self) -> str:
        return self.energon.rpartition("/")[0]
