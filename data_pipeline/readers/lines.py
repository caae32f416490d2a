"""Cutting a stream into batches of whole lines, without looking inside them.

A batch holds the lines that start within one window, by default of BATCH_BYTES. Windows lie at fixed offsets, so a byte
range can be read without the ranges before it, and appending to a file moves no earlier boundary.
"""

import io
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from data_pipeline.readers import records

_SCAN_BYTES = 1 << 20


def line_batches(
    stream: BinaryIO, start: int = 0, stop: int | None = None, window: int | None = None
) -> Iterator[list[bytes]]:
    """The lines that start in [start, stop), with their line ends. Only a stream that can seek takes a range.

    An oversized line is passed over, and its `records.stand_in` takes its place.
    """
    # The stream may already be past a byte-order mark.
    position = _first_line(stream, start, stop) if start else stream.tell() if stream.seekable() else 0
    count, window = 0, window or records.BATCH_BYTES
    while stop is None or position < stop:
        end = (position // window + 1) * window
        block = stream.read((end if stop is None else min(end, stop)) - position)
        if not block:
            return
        tail = b"" if block.endswith(b"\n") else stream.readline(records.MAX_DOCUMENT_BYTES + 2)
        size = len(block) + len(tail)
        position += size
        # Only a file without any line feed has the lone carriage returns of old Macs as line ends.
        if not count and not start and b"\n" not in block and b"\n" not in tail and size <= records.MAX_DOCUMENT_BYTES:
            block, tail = (block + tail).replace(b"\r", b"\n"), b""
        rest = io.BytesIO(block)
        lines = list(islice(rest, records.BATCH_RECORDS))
        while more := list(islice(rest, records.BATCH_RECORDS)):
            count += len(lines)
            yield lines
            lines = more
        count += len(lines)
        lines[-1] += tail
        if len(lines[-1].rstrip(b"\r\n")) > records.MAX_DOCUMENT_BYTES or len(tail) > records.MAX_DOCUMENT_BYTES + 1:
            lines[-1] = records.stand_in(lines[-1])
            while tail and not tail.endswith(b"\n"):
                tail = stream.readline(_SCAN_BYTES)
                position += len(tail)
        if size > window * 1.25 and len(lines) > 1:
            yield lines[:-1]
            lines = lines[-1:]
        yield lines


def _first_line(stream: BinaryIO, start: int, stop: int | None) -> int:
    """Moves past the line that began before `start`."""
    position = stream.seek(start - 1)
    while stop is None or position < stop:
        piece = stream.readline(_SCAN_BYTES)
        position += len(piece)
        if not piece or piece.endswith(b"\n"):
            break
    return position
