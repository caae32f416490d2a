"""Traces a published document or token to its line in the raw files, and a raw record to its fate."""

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.megatron import open_index
from data_pipeline.formats.published import Dataset
from data_pipeline.stages.build import Build
from data_pipeline.store.manifests import require_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups, read_row
from data_pipeline.tokenization.reference import decode
from data_pipeline.tokenization.spec import TokenizerSpec


@dataclass(frozen=True)
class Trace:
    record: dict[str, Any]
    """Its row of the per-document table."""
    original: dict[str, Any] | None
    """For a duplicate, the row of the first record with its text."""
    first_token: int | None
    """Where it starts among the dataset's tokens."""
    text: str | None
    """A kept document is decoded from the published ids; a dropped one is shown as read, if that is still stored."""
    meta: str | None


def trace_document(build: Build, dataset: Dataset, position: int) -> Trace:
    record = _find(build.root / dataset.documents, position=position) if 0 <= position < dataset.kept else None
    if not record:
        raise UserError(f"'{build.name}' has documents 0 to {dataset.kept - 1:,}, and so no document {position:,}.")
    return _trace(build, dataset, record)


def trace_token(build: Build, dataset: Dataset, token: int) -> Trace:
    if not 0 <= token < dataset.tokens:
        raise UserError(f"'{build.name}' has tokens 0 to {dataset.tokens - 1:,}, and so no token {token:,}.")
    return trace_document(build, dataset, open_index(build.root / dataset.prefix).sequence_at(token))


def trace_record(
    build: Build, dataset: Dataset, file: str, *, line: int | None = None, row: int | None = None
) -> Trace:
    where = {"row": row} if line is None else {"line": line}
    if not (record := _find(build.root / dataset.documents, file=file, **where)):
        place = ", ".join(f"{key} {value}" for key, value in where.items())
        raise UserError(f"'{build.name}' has no record at {file}, {place}. File names are relative to the source.")
    return _trace(build, dataset, record)


def decode_tokens(root: Place, dataset: Dataset, start: int, stop: int) -> tuple[list[int], str]:
    """The ids in a range of the dataset, and their text."""
    spec = require_manifest(root / dataset.tokenizer, TokenizerSpec)
    size = np.dtype(dataset.dtype).itemsize
    with (root / dataset.prefix).with_suffix(".bin").open() as stream:
        stream.seek(start * size)
        ids = np.frombuffer(stream.read((stop - start) * size), dataset.dtype).tolist()
    return ids, decode(spec, ids)


def _find(documents: Place, **wanted: Any) -> dict[str, Any] | None:
    start = 0
    for table in read_groups(documents, list(wanted)):
        matches = reduce(pc.and_, (pc.equal(table[column], value) for column, value in wanted.items()))
        if (row := pc.index(matches, True).as_py()) >= 0:
            return read_row(documents, start + row)
        start += len(table)
    return None


def _trace(build: Build, dataset: Dataset, record: dict[str, Any]) -> Trace:
    first = record["duplicate_of"]
    original = None if first is None else read_row(build.root / dataset.documents, first)
    stored, start = _as_read(build, dataset, record), None
    text = stored.get("text")
    if record["position"] is not None:
        start = open_index(build.root / dataset.prefix).first_token(record["position"])
        _, text = decode_tokens(build.root, dataset, start, start + record["tokens"])
    return Trace(record, original, start, text, stored.get("meta"))


def _as_read(build: Build, dataset: Dataset, record: dict[str, Any]) -> dict[str, Any]:
    files = build.last_read()
    for placed in files.shards() if files and files.corpus == dataset.corpus else ():
        row = record["row"] - placed.first_row
        if placed.file == record["file"] and 0 <= row < placed.shard.rows:
            with suppress(DamagedFile):
                return read_row(build.text_of(placed.shard.id), row, ["text", "meta"])
    return {}
