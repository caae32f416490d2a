"""What `current.json` holds, for a source and for the blend. Paths are relative to the output folder."""

from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import force_setattr

from data_pipeline.progress import counted

# Documents, for Megatron's customary 969,30,1.
ENOUGH_TO_SPLIT = 1000
DATASET_MANIFEST = "dataset.json"
"""In the folder of each published version."""
BLEND = "blend"
BLEND_MANIFEST = f"{BLEND}/current.json"
DATA_ARGS = f"{BLEND}/data_args.txt"
PER_SPLIT_DATA_ARGS = f"{BLEND}/per_split_data_args.json"


class StoredFile(Struct, frozen=True):
    size: int
    xxh3_128: str


class Accounted(Protocol):
    """A dataset of either kind."""

    @property
    def read(self) -> int: ...
    @property
    def kept(self) -> int: ...
    @property
    def dropped(self) -> dict[str, int]: ...
    @property
    def documents(self) -> str: ...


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
    """This source's share of the tokens that a trainer draws for its split."""
    epochs: float
    """Passes over this source in training."""
    split: str = "train"
    max_epochs: float | None = None
    drawn: int = 0
    """Tokens in training: `epochs` times `tokens`."""

    def __post_init__(self) -> None:
        force_setattr(self, "drawn", round(self.epochs * self.tokens))


class Blend(Struct, frozen=True):
    fingerprint: str
    tokens: int
    """What the training sources hold."""
    sources: list[Ingredient]
    token_budget: int | None = None
    """The value of the setting `blend.token_budget`."""
    per_split_data_args: str = PER_SPLIT_DATA_ARGS

    @property
    def drawn(self) -> int:
        """Tokens in training."""
        return round(sum(source.epochs * source.tokens for source in self.sources))

    @property
    def caution(self) -> str | None:
        """Megatron draws epoch after epoch from a part of a dataset that has no document."""
        smallest = min(self.sources_for("train"), key=lambda source: source.documents)
        if smallest.documents >= ENOUGH_TO_SPLIT:
            return None
        return (
            f"{smallest.source} has only {counted(smallest.documents, 'document')}. Megatron hangs if a share of "
            "--split gets no document of a source; --split 100,0,0 is always safe."
        )

    def sources_for(self, split: str) -> list[Ingredient]:
        return [source for source in self.sources if source.split == split]
