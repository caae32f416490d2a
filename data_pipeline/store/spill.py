"""Sorts more rows than fit in memory into buckets that do, with sequential reads and writes of scratch files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.store import tables

BUCKET_BYTES = 64 << 20
"""Rows are held until they are this large, and callers size their buckets by it."""
MOST_FILES = 256
"""More buckets are split in several rounds, so that each write stays large."""
_BUCKET = "_bucket"


def buckets_for(size: int) -> int:
    """How many buckets `size` bytes need."""
    return size // BUCKET_BYTES + 1


def spread(keys: np.ndarray, count: int) -> np.ndarray:
    """A bucket for each of some uniform uint64 keys. Buckets ascend with keys."""
    return ((keys >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int64)


def regrouped(
    pieces: Iterable[tuple[np.ndarray, pa.Table]], count: int, scratch: Path | None
) -> Iterator[tuple[int, pa.Table]]:
    """Each piece is a bucket number below `count` for each row, and the rows.

    Yields each bucket that has rows, in ascending order, with its rows in the order in which they came.
    """
    marked = (table.append_column(_BUCKET, pa.array(buckets, pa.int64())) for buckets, table in pieces if len(table))
    for table in _split(marked, 0, count, scratch):
        yield table[_BUCKET][0].as_py(), table.drop_columns(_BUCKET)


def by_row_group(pieces: Iterable[pa.Table], schema: pa.Schema, rows: int, scratch: Path | None) -> Iterator[pa.Table]:
    """Sorts notes on some of a table's `rows`, whose column `record` says which, into that table's row groups.

    Every group has its turn, and `record` then counts from its start.
    """
    size, done = tables.GROUP_ROWS, 0
    count = -(-rows // size)
    for group, notes in regrouped(((piece["record"].to_numpy() // size, piece) for piece in pieces), count, scratch):
        yield from [schema.empty_table()] * (group - done)
        yield notes.set_column(schema.get_field_index("record"), "record", [notes["record"].to_numpy() % size])
        done = group + 1
    yield from [schema.empty_table()] * (count - done)


@contextmanager
def on_disk(arrays: Iterable[np.ndarray], scratch: Path | None) -> Iterator[np.ndarray]:
    """The arrays joined, as float64 in a mapped scratch file, which may be partitioned in place."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        for array in arrays:
            file.write(np.ascontiguousarray(array, np.float64).data)
        file.flush()
        yield np.asarray(np.memmap(file, np.float64, "r+")) if file.tell() else np.zeros(0)


def _split(pieces: Iterable[pa.Table], first: int, count: int, scratch: Path | None) -> Iterator[pa.Table]:
    if count == 1:
        if held := list(pieces):
            yield pa.concat_tables(held)
        return
    step = -(-count // MOST_FILES)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for run in _runs(pieces):
            files = ((run[_BUCKET].to_numpy() - first) // step).astype(np.uint8)
            run, schema, start = run.take(np.argsort(files, kind="stable")), run.schema, 0
            for file, rows in enumerate(np.bincount(files).tolist()):
                if rows:
                    with open(f"{folder}/{file}", "ab") as stream:
                        stream.write(run[start : (start := start + rows)].serialize())
            del run
        for path in sorted(Path(folder).iterdir(), key=lambda path: int(path.name)):
            yield from _split(_taken_from(path, schema), first + int(path.name) * step, step, scratch)


def _runs(pieces: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for table in pieces:
        held += table.to_batches()
        size += table.nbytes
        if size >= BUCKET_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _taken_from(file: Path, schema: pa.Schema) -> Iterator[pa.Table]:
    with pa.OSFile(str(file)) as stream:
        for message in pa.ipc.MessageReader.open_stream(stream):
            yield pa.Table.from_batches([pa.ipc.read_record_batch(message, schema)])
    file.unlink()
