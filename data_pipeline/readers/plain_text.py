"""Plain text, as one document for each file, line or paragraph. Line ends become line feeds."""

from collections.abc import Iterator
from itertools import accumulate, chain, compress, groupby, islice
from typing import BinaryIO

from data_pipeline.readers import records
from data_pipeline.readers.lines import line_batches
from data_pipeline.readers.records import Batch, Record, batch_of

_LINE_END = b"\r\n"


def read_text(stream: BinaryIO, document_per: str, start: int, stop: int | None, skip: int) -> Iterator[Batch]:
    """Only lines can be read from a range of bytes."""
    if document_per == "line":
        for lines in islice(line_batches(stream, start, stop), skip, None):
            numbers = [number for number, line in enumerate(lines, 1) if not line.isspace()]
            yield _batch(numbers, [line.rstrip(_LINE_END) for line in lines if not line.isspace()], len(lines))
    elif document_per == "paragraph":
        for runs in records.grouped(_paragraphs(stream), skip):
            *starts, end = accumulate((count for _, count in runs), initial=1)
            texts = [text for text, _ in runs]
            yield _batch(list(compress(starts, texts)), list(filter(None, texts)), end - 1)
    elif not skip:
        yield _whole_file(stream)


def _whole_file(stream: BinaryIO) -> Batch:
    text = stream.read(records.MAX_DOCUMENT_BYTES + 1)
    if len(text) > records.MAX_DOCUMENT_BYTES:
        return _batch([1], [records.stand_in(text)], 1)
    text = text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")
    return _batch([1], [text], text.count(b"\n") + (not text.endswith(b"\n")))


def _paragraphs(stream: BinaryIO) -> Iterator[tuple[tuple[bytes, int], int]]:
    """Each paragraph, and b"" for each gap, with its number of lines; and its size."""
    for is_gap, lines in groupby(chain.from_iterable(line_batches(stream)), bytes.isspace):
        text, count, is_oversized = bytearray(), 0, False
        for line in lines:
            count += 1
            if not (is_gap or is_oversized):
                text += line.rstrip(_LINE_END) + b"\n"
                is_oversized = len(text) > records.MAX_DOCUMENT_BYTES + 1
        if is_oversized or records.OVERSIZED in text:
            text = bytearray(records.stand_in(bytes(text).replace(records.OVERSIZED, b"")) + b"\n")
        yield (bytes(text[:-1]), count), len(text)


def _batch(lines: list[int], texts: list[bytes], covered: int) -> Batch:
    if set_aside(0, b"\n".join(texts)):
        rows = [set_aside(line, text) or Record(line, text=text) for line, text in zip(lines, texts, strict=True)]
        return batch_of(rows, covered)
    nothing = [None] * len(texts)
    return Batch(records.table_of(lines, nothing, texts, nothing, nothing), covered, 0)


def set_aside(line: int, text: bytes) -> Record | None:
    """The unreadable record, if these bytes are not text."""
    if text.startswith(records.OVERSIZED):
        why = f"{records.too_large()} (`document_per` says how a file is cut into records)"
        return records.unreadable(line, why, text.removeprefix(records.OVERSIZED))
    if fault := records.why_not_utf8(text):
        return records.unreadable(line, fault[0], text, fault[1])
    # UTF-16 without its mark, and the holes that a crash leaves in a file, are valid UTF-8 too.
    if (at := text.find(b"\0")) >= 0:
        return records.unreadable(line, "zero bytes (if the file is UTF-16, set `encoding`)", text, at)
    return None
