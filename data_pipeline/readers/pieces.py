"""Reads one field whose value is a text or a list of texts, for Megatron's tools. Any bad record ends the reading.

It leaves out ids and metadata, which is most of the work of `reader.read`.
"""

import codecs
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.config.reading import Reading
from data_pipeline.readers import json_records, records, streams
from data_pipeline.readers.lines import line_batches
from data_pipeline.readers.plain_text import set_aside
from data_pipeline.readers.reader import FilePart, batches, json_batches, naming, streamed
from data_pipeline.readers.records import Batch, Record, strings

# Encoding a batch takes many times its size in memory.
BATCH_BYTES = 4 << 20
_TABLE_ROWS = 1024


@dataclass(frozen=True)
class Pieces:
    texts: pa.Array
    """The pieces of all records, in order."""
    counts: np.ndarray
    """How many each record has."""
    lines: Sequence[int] | None
    """Where each record starts, from 1 at the start of the batch. None if the format has no lines."""
    covered: int
    """Physical lines, blank ones included."""


class BadRecord(Exception):
    """Its arguments are the row in the batch, the line in the batch or None, and the cause."""


def read_pieces(source: Reading, part: FilePart, skip: int) -> Iterator[Pieces]:
    """A part's batches, but for the first `skip`. A null is an empty text."""
    return streamed(part, _pieces(source, part, skip))


def _pieces(source: Reading, part: FilePart, skip: int) -> Generator[Pieces, None, None]:
    if part.file.format in ("jsonl", "json"):
        with streams.open_utf8(source, part.file) as stream:
            for values, are_lines in json_batches(part, stream, skip, BATCH_BYTES):
                yield _from_json(values, source.text_field, are_lines)
    elif part.file.format in ("parquet", "arrow"):
        yield from _from_table(source, part, skip)
    else:
        yield from map(_from_records, batches(source, part, skip))


def read_lines(source: Reading, part: FilePart, skip: int) -> Iterator[Pieces]:
    """Every line as a record, blank or not, with its line feed."""
    with naming(part.file), streams.open_utf8(source, part.file) as stream:
        for lines in islice(line_batches(stream, part.start, part.stop, BATCH_BYTES), skip, None):
            texts = [line[:-2] + b"\n" if line.endswith(b"\r\n") else line for line in lines]
            texts = [text.removeprefix(codecs.BOM_UTF8) for text in texts]
            for row, text in enumerate(texts):
                if unreadable := set_aside(row + 1, text):
                    raise _bad(row, row + 1, unreadable)
            yield _single(texts, range(1, len(lines) + 1), len(lines))


def count_lines(source: Reading, part: FilePart) -> int:
    with naming(part.file), streams.open_utf8(source, part.file) as stream:
        return sum(map(len, line_batches(stream, part.start, part.stop)))


def _single(texts: list[bytes], lines: Sequence[int] | None, covered: int) -> Pieces:
    return Pieces(strings(texts, pa.large_string()), np.ones(len(texts), np.int64), lines, covered)


def _bad(row: int, line: int | None, record: Record) -> BadRecord:
    return BadRecord(row, line, (record.problem or b"").decode())


def _from_json(values: list[bytes], key: str, are_lines: bool) -> Pieces:
    decode, covered = _decoder(key), len(values) if are_lines else 0
    try:
        texts = [decode(value)[key].encode() for value in values]
        return _single(texts, range(1, len(values) + 1) if are_lines else None, covered)
    except (msgspec.DecodeError, ValueError, AttributeError, RecursionError):
        pass
    by_record: list[list[str]] = []
    lines = []
    for line, value in enumerate(values, 1):
        try:
            field = decode(value)[key]
        except (msgspec.DecodeError, ValueError, RecursionError):
            if not (value := value.removeprefix(codecs.BOM_UTF8)).strip():
                continue
            field = _unusual_field(value, key, len(by_record), line if are_lines else None)
        by_record.append([field] if isinstance(field, str) else field)
        lines.append(line)
    column = strings([text.encode() for text in chain.from_iterable(by_record)], pa.large_string())
    return Pieces(column, np.array(list(map(len, by_record)), np.int64), lines if are_lines else None, covered)


@functools.cache
def _decoder(key: str) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(TypedDict("Fields", {key: str | list[str]})).decode  # type: ignore[operator]


def _unusual_field(value: bytes, key: str, row: int, line: int | None) -> str | list[str]:
    fields, _ = json_records.parse_object(value)
    if isinstance(fields, Record):
        raise _bad(row, line, fields)
    field = json_records.take_field(fields, key)
    if field is json_records.MISSING:
        raise BadRecord(row, line, f"it has no key '{key}'; its keys are {', '.join(islice(fields, 30)) or 'none'}")
    texts = ["" if text is None else text for text in (field if isinstance(field, list) else [field])]
    for text in texts:
        if not isinstance(text, str):
            raise BadRecord(row, line, f"'{key}' holds {json_records.kind_of(text)}, not a string or a list of strings")
    return texts


def _from_table(source: Reading, part: FilePart, skip: int) -> Iterator[Pieces]:
    from data_pipeline.readers.columnar import open_table
    from data_pipeline.readers.tables import take_texts

    with open_table(source, part.file, part.start, part.stop) as table:
        take_texts(pa.Table.from_batches([], table.schema), source)
        slices = (piece.slice(at, _TABLE_ROWS) for piece in table.pieces for at in range(0, len(piece), _TABLE_ROWS))
        for group in records.grouped(((piece, piece.nbytes) for piece in slices), skip, BATCH_BYTES):
            texts, problems, counts = take_texts(pa.Table.from_batches(group), source)
            for at, problem in enumerate(problems.to_pylist() if texts.null_count else ()):
                if problem:
                    raise BadRecord(int(np.searchsorted(counts.cumsum(), at, "right")), None, problem)
            yield Pieces(texts, counts, None, 0)


def _from_records(batch: Batch) -> Pieces:
    table = batch.table
    lines = None if table["line"].null_count else table["line"].to_pylist()
    for row, problem in enumerate(table["problem"].to_pylist()):
        if problem:
            raise BadRecord(row, lines[row] if lines else None, problem)
    return Pieces(table["text"].combine_chunks(), np.ones(len(table), np.int64), lines, batch.lines)
