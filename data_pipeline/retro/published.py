"""What the manifests in `_retro/` hold. Paths are relative to the output folder."""

from msgspec import Struct

from data_pipeline.formats.published import StoredFile

RETRO = "_retro"
INDEX_MANIFEST = f"{RETRO}/index.json"
NEIGHBORS_MANIFEST = f"{RETRO}/current.json"


class Shelf(Struct, frozen=True):
    """One source's part of the index."""

    source: str
    prefix: str
    documents: int
    """The training split is this many, from the dataset's first."""


class ChunkIndex(Struct, frozen=True):
    fingerprint: str
    path: str
    """The path of a file that `faiss.read_index` opens."""
    file: StoredFile
    embedding: str
    """The fingerprint of how chunks were cut and embedded."""
    shelves: list[Shelf]
    chunk_length: int
    chunks: int
    factory: str
    nprobe: int | None
    """None if the index has no lists."""
    recall: float
    queries: int
    """That the recall was measured on."""


class Samples(Struct, frozen=True):
    """All that decides which tokens each GPT item has."""

    blend: str
    sequence_length: int
    split: str | None
    seed: int
    counts: tuple[int | None, int | None, int | None]


class Queried(Struct, frozen=True):
    """One split's samples."""

    identity: str
    items: int


class Neighbors(Struct, frozen=True):
    fingerprint: str
    samples: Samples
    splits: dict[str, Queried]
    index: str
    shelves: list[Shelf]
    chunk_length: int
    neighbors: int
    """For each chunk."""
    block_items: int
    """Items in each file."""
    missing: int
    """Neighbours that were not found, in all splits."""

    @property
    def folder(self) -> str:
        return f"{RETRO}/neighbors/{self.fingerprint}"

    def blocks(self) -> list[tuple[str, int]]:
        """The split and the first item of each file."""
        return [
            (name, first) for name, split in self.splits.items() for first in range(0, split.items, self.block_items)
        ]

    def absent_blocks(self, names: list[str]) -> list[tuple[str, int]]:
        """The blocks whose files are not among `names`."""
        stored = set(names)
        return [block for block in self.blocks() if self.file_name(*block) not in stored]

    def items(self, split: str, first: int) -> range:
        return range(first, min(first + self.block_items, self.splits[split].items))

    def file_name(self, split: str, first: int) -> str:
        return f"{split}-{first:012d}.parquet"
