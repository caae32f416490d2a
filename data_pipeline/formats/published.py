"""What `current.json` holds, for a source and for the blend. Paths are relative to the output folder."""

from typing import Any

from msgspec import Struct


class StoredFile(Struct, frozen=True):
    size: int
    xxh3_128: str


class Dataset(Struct, frozen=True):
    source: str
    fingerprint: str
    corpus: str
    """The fingerprint of the records that it was made from."""
    prefix: str
    documents: str
    read: int
    kept: int
    tokens: int
    dropped: dict[str, int]
    dtype: str
    vocab_size: int
    bos_id: int | None
    eod_id: int
    tokenizer: str
    """The stored copy of the tokenizer, which decodes the ids."""
    precision: str | None
    """What the scores were computed in."""
    settings: dict[str, Any]
    files: dict[str, StoredFile]
    reading: dict[str, Any] = {}
    """Only in `current.json`, since other settings may read the same records: `limit`, `text_field` and the like."""

    @property
    def folder(self) -> str:
        return self.prefix.rpartition("/")[0]


class Ingredient(Struct, frozen=True):
    source: str
    prefix: str
    documents: int
    tokens: int
    share: float
    """Of the tokens that a trainer draws."""
    epochs: float
    """Passes over this source while a trainer draws as many tokens as all the sources hold."""


class Blend(Struct, frozen=True):
    fingerprint: str
    tokens: int
    sources: list[Ingredient]
