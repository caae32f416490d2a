"""Reads records with all their fields, for files that are not a corpus: evaluation sets, and annotations of media."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from data_pipeline.config.reading import Reading
from data_pipeline.readers import json_records
from data_pipeline.readers.file_tree import RawFile
from data_pipeline.readers.reader import FilePart, read
from data_pipeline.readers.records import Batch


class WholeRecord(NamedTuple):
    row: int
    line: int | None
    id: str | None
    fields: dict[str, Any]
    """All but the id. Those of JSON are in their own order; otherwise `text_field` comes first."""
    problem: str | None
    """Why it is unreadable."""


def read_whole(source: Reading, file: RawFile) -> Iterator[WholeRecord]:
    """A table must have a column of text named `text_field`, by which its header is found. JSON may hold anything."""
    source = _without_text(source) if file.format in ("json", "jsonl") else source
    rows = lines = 0
    for batch in read(source, FilePart(file)):
        yield from _records(batch, source.text_field, rows, lines)
        rows, lines = rows + len(batch.table), lines + batch.lines


def parse_whole(source: Reading, content: bytes) -> WholeRecord | None:
    """One JSON object. None if `content` is blank."""
    source = _without_text(source)
    return next(_records(json_records.parse([content], source, are_lines=False), source.text_field, 0, 0), None)


def _without_text(source: Reading) -> Reading:
    """The readers take one field out as the text, and it must be a string. No record has a field of this name."""
    return source.model_copy(update={"text_field": "\0"})


def _records(batch: Batch, text_field: str, rows_before: int, lines_before: int) -> Iterator[WholeRecord]:
    columns = (batch.table[name].to_pylist() for name in ("line", "id", "text", "meta", "problem"))
    for row, (line, name, text, meta, problem) in enumerate(zip(*columns, strict=True), rows_before):
        fields = ({} if text is None else {text_field: text}) | msgspec.json.decode(meta or "{}")
        yield WholeRecord(row, line and line + lines_before, name, fields, problem)
