"""Sorts more rows than fit in memory into buckets that do, with sequential reads and writes of scratch files."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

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
    pieces: Iterable[tuple[np.ndarray, pa.Table]], count: int, scratch: Path
) -> Iterator[tuple[int, pa.Table]]:
    """Each piece is a bucket number below `count` for each row, and the rows.

    Yields each bucket that has rows, in ascending order, with its rows in the order in which they came.
    """
    tables = (table.append_column(_BUCKET, pa.array(buckets, pa.int64())) for buckets, table in pieces if len(table))
    for table in _split(tables, 0, count, scratch):
        yield table[_BUCKET][0].as_py(), table.drop_columns(_BUCKET)


def _split(tables: Iterable[pa.Table], first: int, count: int, scratch: Path) -> Iterator[pa.Table]:
    if count == 1:
        if held := list(tables):
            yield pa.concat_tables(held)
        return
    step = -(-count // MOST_FILES)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for run in _runs(tables):
            files = ((run[_BUCKET].to_numpy() - first) // step).astype(np.uint8)
            run, schema, start = run.take(np.argsort(files, kind="stable")), run.schema, 0
            for file, rows in enumerate(np.bincount(files).tolist()):
                if rows:
                    with open(f"{folder}/{file}", "ab") as stream:
                        stream.write(run[start : (start := start + rows)].serialize())
            del run
        for path in sorted(Path(folder).iterdir(), key=lambda path: int(path.name)):
            yield from _split(_taken_from(path, schema), first + int(path.name) * step, step, scratch)


def _runs(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for table in tables:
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
