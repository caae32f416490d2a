"""A `.bin` and `.idx` pair that appears only when whole, and the hidden folder beside it in which it is made."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO

from numpy.typing import DTypeLike

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import IndexWriter
from data_pipeline.readers.remote import is_url
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)

KEPT = "kept"
"""The subfolder of a workspace that outlives a failed run."""


@dataclass(frozen=True)
class NewDataset:
    tokens: BinaryIO
    index: IndexWriter

    def write_behind(self) -> None:
        """Starts writing the tokens so far to the disk, and frees the cache of those that are already there."""
        os.posix_fadvise(self.tokens.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class WrittenDataset:
    prefix: str
    documents: int
    sequences: int
    tokens: int

    @classmethod
    def of(cls, prefix: str, index: IndexWriter) -> "WrittenDataset":
        return cls(prefix, index.documents, index.sequences, index.tokens)


def check_outputs(prefixes: Sequence[str], inputs: Iterable[str], advice: str) -> None:
    """Refuses pairs that would replace an input or each other, however their paths are spelled."""
    read = set(map(_real, inputs))
    written: set[str] = set()
    for prefix in prefixes:
        files = {_real(prefix + suffix) for suffix in (".bin", ".idx")}
        if files & read:
            raise UserError(f"{prefix}.bin and .idx would replace an input. {advice}")
        if files & written:
            raise UserError(f"{prefix} would be written twice.")
        written |= files


def _real(path: str) -> str:
    return path if is_url(path := path.removeprefix("file://")) else os.path.realpath(os.path.expanduser(path))


@contextmanager
def workspace(prefix: str) -> Iterator[Place]:
    """Held by one process at a time, and removed at the end unless a failure leaves work to resume from."""
    folder, name = os.path.split(prefix)
    if not name:
        raise UserError(f"--output-prefix: {prefix} is a folder; add a name for the files.")
    with claim(os.path.join(folder, f".{name}.work"), name) as work:
        try:
            yield work
        except BaseException:
            if not (work / KEPT).names():
                work.remove()
            raise
        work.remove()


@contextmanager
def new_dataset(work: Place, prefix: str, dtype: DTypeLike) -> Iterator[NewDataset]:
    """Replaces the pair at `prefix` if the block succeeds."""
    place = replace(open_output(prefix), staging=work.staging)
    with work.scratch() as tokens, work.scratch() as listing, IndexWriter(dtype, tokens.parent) as index:
        with tokens.open("wb") as stream:
            yield NewDataset(stream, index)
        with listing.open("wb") as stream:
            index.write(stream)
        # An old index must never stand beside new tokens.
        place.with_suffix(".idx").remove()
        place.with_suffix(".bin").take(tokens, durable=True)
        place.with_suffix(".idx").take(listing, durable=True)
    if place.fs.isdir((place / "cache").path):
        log.warning("%s/cache holds Megatron's sample indices for an earlier dataset; delete it.", prefix)
