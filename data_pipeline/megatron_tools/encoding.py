"""A worker's share of `preprocess`: one part of one input file, stored as chunks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, takewhile

import msgspec
import numpy as np

from data_pipeline.config.reading import Reading
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.megatron_tools.chunks import Chunk, is_whole, load_chunk, save_chunk
from data_pipeline.megatron_tools.sentences import Punkt, split_sentences, splitter_of
from data_pipeline.readers.listing import is_unchanged
from data_pipeline.readers.pieces import BadRecord, Pieces, read_lines, read_pieces
from data_pipeline.readers.reader import FilePart
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.tokenization.arrays import gathered, sliced
from data_pipeline.tokenization.megatron import MegatronEncoder, MegatronTokenizer, NotIds

RECIPE = "recipe.json"


class Recipe(msgspec.Struct, frozen=True):
    """All that decides the ids, besides the input."""

    tokenizer: MegatronTokenizer
    eod: int | None = None
    """Appended to each document that has any id."""
    punkt: Punkt | None = None
    hands: int = 1
    """Documents are dealt to this many hands in turn, and the dataset is one hand after another."""
    by_line: bool = False
    """The input is plain text, and each line must give a sequence."""
    allow_fast: bool = True


@dataclass(frozen=True)
class Task:
    source: Reading
    part: FilePart
    folder: Place
    """Holds the recipe and the chunks, and is named by the recipe and `source`."""

    def chunk(self, number: int | str) -> Place:
        file = self.part.file
        name = fingerprint(file.name, file.stamp, file.format, self.part.start, self.part.stop)
        return self.folder / f"{name}-{number}"


class EncodedChunks(msgspec.Struct):
    chunks: int = 0
    documents: int = 0
    lines: int = 0
    fault: tuple[int, int | None, str] | None = None
    """The row and line of a bad record, counted from the part's start, and the cause."""

    def add(self, chunk: Chunk) -> None:
        self.chunks += 1
        self.documents += len(chunk.counts)
        self.lines += chunk.lines


def encode_part(task: Task) -> EncodedChunks:
    recipe, done = _recipe(task.folder), EncodedChunks()
    for place in takewhile(is_whole, map(task.chunk, count())):
        done.add(load_chunk(place, recipe.tokenizer.spec.dtype))
    if task.chunk("count").read() == b"%d" % done.chunks:
        return done
    read = read_lines if recipe.by_line else read_pieces
    try:
        for pieces in read(task.source, task.part, done.chunks):
            chunk = _encode(pieces, recipe, *_tools(task.folder))
            save_chunk(task.chunk(done.chunks), chunk)
            done.add(chunk)
    except BadRecord as bad:
        row, line, cause = bad.args
        done.fault = done.documents + row, line and done.lines + line, cause
    finally:
        if not is_unchanged(task.source, task.part.file):
            raise UserError(f"{task.part.file.name} changed while it was being read. Run again when it is complete.")
    if not done.fault:
        task.chunk("count").write(b"%d" % done.chunks)
    return done


def hand_of(chunk: Chunk, hand: int, hands: int) -> Chunk:
    """Its documents `hand`, `hand + hands` and so on, which `_encode` has put side by side."""
    per_hand, extra = divmod(len(chunk.counts), hands)
    start, stop = (number * per_hand + min(number, extra) for number in (hand, hand + 1))
    first, last = offsets_of(chunk.counts)[[start, stop]]
    return Chunk(sliced(chunk.sequences, first, last), chunk.counts[start:stop], 0)


def _encode(
    pieces: Pieces, recipe: Recipe, encoder: MegatronEncoder, split: Callable[[str], list[str]] | None
) -> Chunk:
    pieces = split_sentences(pieces, split) if split else pieces
    owners = np.repeat(np.arange(len(pieces.counts)), pieces.counts)
    try:
        ids = encoder.encode(pieces.texts)
    except NotIds as error:
        raise _bad(pieces, int(owners[error.args[0]]), error.args[1]) from None
    filled = ids.lengths > 0
    if recipe.by_line and not filled.all():
        raise _bad(pieces, int(filled.argmin()), "it gives no tokens; remove it from every aligned file")
    values, lengths, owners = ids.values, ids.lengths[filled], owners[filled]
    counts = np.bincount(owners, minlength=len(pieces.counts))
    if recipe.eod is not None:
        last = offsets_of(counts)[1:][counts > 0] - 1
        values = np.insert(values, offsets_of(lengths)[last + 1], recipe.eod)
        lengths[last] += 1
    sequences = Ragged(values, offsets_of(lengths))
    if recipe.hands > 1:
        sequences = gathered(sequences, np.argsort(owners % recipe.hands, kind="stable"))
        counts = counts[np.argsort(np.arange(len(counts)) % recipe.hands, kind="stable")]
    return Chunk(sequences, counts, pieces.covered)


def _bad(pieces: Pieces, row: int, cause: str) -> BadRecord:
    return BadRecord(row, pieces.lines[row] if pieces.lines else None, cause)


@functools.lru_cache(maxsize=1)
def _recipe(folder: Place) -> Recipe:
    if not (recipe := load_manifest(folder / RECIPE, Recipe)):
        raise DamagedFile(f"{folder / RECIPE} was removed during the run. Run again.")
    return recipe


@functools.lru_cache(maxsize=1)
def _tools(folder: Place) -> tuple[MegatronEncoder, Callable[[str], list[str]] | None]:
    recipe = _recipe(folder)
    encoder = MegatronEncoder(recipe.tokenizer, allow_fast=recipe.allow_fast)
    return encoder, splitter_of(recipe.punkt) if recipe.punkt else None
