"""Traces a published document or token to its line in the raw files, and a raw record to its fate."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow.compute as pc

from data_pipeline.errors import DamagedFile, UserError, file_and_line
from data_pipeline.formats.megatron import open_index
from data_pipeline.formats.published import Dataset
from data_pipeline.readers.names import is_glob
from data_pipeline.stages.text.source import TextContext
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


def trace_document(context: TextContext, dataset: Dataset, position: int) -> Trace:
    record = _find(context.root / dataset.documents, position=position) if 0 <= position < dataset.kept else None
    if not record:
        raise UserError(f"'{context.name}' has documents 0 to {dataset.kept - 1:,}, and so no document {position:,}.")
    return _trace(context, dataset, record)


def trace_token(context: TextContext, dataset: Dataset, token: int) -> Trace:
    if not 0 <= token < dataset.tokens:
        raise UserError(f"'{context.name}' has tokens 0 to {dataset.tokens - 1:,}, and so no token {token:,}.")
    return trace_document(context, dataset, open_index(context.root / dataset.prefix).sequence_at(token))


def trace_record(
    context: TextContext, dataset: Dataset, file: str, *, line: int | None = None, row: int | None = None
) -> Trace:
    where = {"row": row} if line is None else {"line": line}
    table, names = context.root / dataset.documents, _names_for(context, file)
    for name in names:
        if record := _find(table, file=name, **where):
            return _trace(context, dataset, record)
    limit = dataset.reading.get("limit")
    last = read_row(table, dataset.read - 1, ["file", "row", "line"])
    if limit == dataset.read and any(_is_past(last, name, where) for name in names if _is_listed(context, name)):
        cause = f"Its `limit` of {limit:,} ended the reading at {file_and_line(**last)}."
    elif any(_find(table, file=name) for name in names):
        cause = "No record starts there: it is blank, a header, inside a record or past the end of the file."
    else:
        cause = (
            f"No file of that name was read. Give its whole path, or its name in the source, such as {last['file']}."
        )
    place = ", ".join(f"{key} {value}" for key, value in where.items())
    raise UserError(f"'{context.name}' has no record at {file}, {place}. {cause}")


def _names_for(context: TextContext, file: str) -> list[str]:
    """What the table may call it: `file` itself, or its part below the source's folder if it is a path."""
    origin = PurePosixPath(context.source.path or context.source.dataset or "")
    path = PurePosixPath(file if "://" in file else os.path.abspath(file))
    folder = next((folder for folder in (origin, *origin.parents) if folder in path.parents), None)
    is_inside = folder and (folder == origin or path == origin or is_glob(str(origin.relative_to(folder).parts[0])))
    return [file, str(path.relative_to(folder))] if folder and is_inside else [file]


def _is_listed(context: TextContext, name: str) -> bool:
    with suppress(UserError):
        return any(file.name == name for file in context.listing.files)
    return False


def _is_past(last: dict[str, Any], file: str, where: dict[str, Any]) -> bool:
    ((column, value),) = where.items()
    return (file, value) > (last["file"], last[column] or 0)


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


def _trace(context: TextContext, dataset: Dataset, record: dict[str, Any]) -> Trace:
    first = record["duplicate_of"]
    original = None if first is None else read_row(context.root / dataset.documents, first)
    stored, start = _as_read(context, dataset, record), None
    text = stored.get("text")
    if record["position"] is not None:
        start = open_index(context.root / dataset.prefix).first_token(record["position"])
        _, text = decode_tokens(context.root, dataset, start, start + record["tokens"])
    return Trace(record, original, start, text, stored.get("meta"))


def _as_read(context: TextContext, dataset: Dataset, record: dict[str, Any]) -> dict[str, Any]:
    files = context.last_read()
    for placed in files.shards() if files and files.corpus == dataset.corpus else ():
        row = record["row"] - placed.first_row
        if placed.file == record["file"] and 0 <= row < placed.shard.rows:
            with suppress(DamagedFile):
                return read_row(context.text_of(placed.shard.id), row, ["text", "meta"])
    return {}
