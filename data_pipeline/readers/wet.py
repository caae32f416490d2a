"""Common Crawl's WET files: a record for each page, with the text exactly as stored."""

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

import msgspec

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.readers.records import Batch, Record, batch_of

_HEADER_LINE_BYTES = _SKIP_BYTES = 1 << 20
_META = {"warc-target-uri": "url", "warc-date": "date", "warc-identified-content-language": "language"}


def read_wet(stream: BinaryIO, skip: int) -> Iterator[Batch]:
    for pages in records.grouped(_pages(stream), skip):
        yield batch_of([_record(headers, text) for headers, text in pages])


def _pages(stream: BinaryIO) -> Iterator[tuple[tuple[dict[str, str], bytes], int]]:
    for number in count(1):
        headers = _headers(stream, number)
        if headers is None:
            return
        kind, length = headers.get("warc-type"), headers.get("content-length", "")
        if kind in ("request", "response"):
            raise UserError("it is a WARC file, with raw responses and not text; use the crawl's WET files")
        if kind is None or not length.isdecimal():
            raise EOFError(f"WARC record {number} lacks its type or length")
        body = _body(stream, int(length))
        if body is None or stream.readline(_HEADER_LINE_BYTES).strip():
            raise EOFError(f"WARC record {number} does not have its stated length")
        if kind not in ("warcinfo", "metadata"):
            yield (headers, body), len(body)


def _body(stream: BinaryIO, length: int) -> bytes | None:
    """The next `length` bytes, or their stand-in if they are too many. None if the file ends first."""
    body = piece = stream.read(min(length, records.MAX_DOCUMENT_BYTES))
    left = length - len(body)
    while left and piece:
        body, piece = records.stand_in(body), stream.read(min(left, _SKIP_BYTES))
        left -= len(piece)
    return None if left else body


def _headers(stream: BinaryIO, number: int) -> dict[str, str] | None:
    """The next record's headers, with their names in lower case; None at the end of the file."""
    lines = iter(lambda: stream.readline(_HEADER_LINE_BYTES), b"")
    version = next((line for line in lines if not line.isspace()), None)
    if version is None:
        return None
    if not version.startswith(b"WARC/"):
        raise EOFError(f"WARC record {number} starts with {version[:20]!r}")
    headers: dict[str, str] = {}
    for line in lines:
        if line.isspace():
            return headers
        name, _, value = line.decode(errors="replace").partition(":")
        headers[name.lower()] = value.strip()
    raise EOFError(f"it ends inside the headers of WARC record {number}")


def _record(headers: dict[str, str], text: bytes) -> Record:
    name = headers.get("warc-record-id", "").encode() or None
    fields = {field: headers[header] for header, field in _META.items() if header in headers}
    meta = msgspec.json.encode(fields) if fields else None
    if fault := records.why_not_utf8(text):
        return records.unreadable(None, "invalid UTF-8", text, fault[1])._replace(id=name, meta=meta)
    return Record(None, name, text, meta)
