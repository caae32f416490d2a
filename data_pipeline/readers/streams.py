"""Opening a raw file as bytes. A stream from here yields the whole file or raises; it never just ends early."""

import bz2
import codecs
import io
import lzma
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import names, remote, signatures
from data_pipeline.readers.file_tree import RawFile, origin_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)
"""What the decompressors raise for a cut or corrupt file."""

_CHUNK_BYTES = 1 << 16
_REQUEST_BYTES = 8 << 20


@contextmanager
def open_stored(source: Reading, file: RawFile, *, random_access: bool = False) -> Iterator[BinaryIO]:
    """The bytes as they are stored."""
    if remote.is_url(origin := _origin(source, file)):
        with _transferring():
            store = remote.connect(origin)[0]  # Held to the end: an archive closes once nothing refers to it.
            # Not every web server takes range requests, and one pass needs none.
            block_size = 0 if remote.is_http(origin) and not random_access else _REQUEST_BYTES
            cache = "none" if random_access else "readahead"
            inner = store.open(file.location, "rb", block_size=block_size, cache_type=cache)
    else:
        inner = io.FileIO(file.location)
    with inner, io.BufferedReader(_Complete(inner, file.size), _CHUNK_BYTES) as stream:
        yield stream


@contextmanager
def open_content(source: Reading, file: RawFile) -> Iterator[BinaryIO]:
    """The bytes after decompression, which the file's first bytes decide."""
    with open_stored(source, file) as stored, _unpacked(stored, file) as content:
        yield content


@contextmanager
def open_seekable(
    source: Reading, file: RawFile, *, in_one_pass: bool = False, scratch: Path | None = None
) -> Iterator[BinaryIO]:
    """The bytes after decompression, in a stream that can seek. It is a temporary copy, in `scratch`, if need be.

    `in_one_pass` has a remote file copied too, which suits a reader that makes many small reads.
    """
    in_one_pass = remote.is_url(_origin(source, file)) and (in_one_pass or bool(names.compression_of(file.name)))
    with open_stored(source, file, random_access=not in_one_pass) as stored, _unpacked(stored, file) as content:
        if content is stored and not in_one_pass:
            yield stored
            return
        with tempfile.TemporaryFile(dir=scratch) as copy:
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            yield copy


def is_compressed(source: Reading, file: RawFile) -> bool:
    with open_stored(source, file, random_access=True) as stored:
        return signatures.compression_in(head(stored)) is not None


@contextmanager
def open_utf8(source: Reading, file: RawFile) -> Iterator[BinaryIO]:
    """Text as UTF-8 without a byte-order mark. Bytes that are invalid in the file are invalid here too."""
    with open_content(source, file) as content:
        stream = content if source.encoding == "utf-8" else _reader(_transcoded(content, source.encoding))
        start = head(stream)
        if start.startswith(codecs.BOM_UTF8):
            stream.read(3)
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UserError("it starts with the byte-order mark of UTF-16; set `encoding: utf-16`")
        yield stream


def tail(stream: BinaryIO, count: int) -> bytes:
    """The last bytes of a stream that can seek, which is left at its start."""
    stream.seek(max(stream.seek(0, io.SEEK_END) - count, 0))
    last = stream.read()
    stream.seek(0)
    return last


def head(stream: BinaryIO) -> bytes:
    """The next few kilobytes of a stream from this module, which stay unread."""
    return cast(io.BufferedReader, stream).peek(_CHUNK_BYTES)


class _Complete(io.RawIOBase):
    """A file that may not end before the size it was listed with."""

    def __init__(self, inner: Any, size: int) -> None:
        self._inner, self._size, self._position = inner, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _transferring():
            self._position = self._inner.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer), 0
        with _transferring():
            # The buffer is filled, so that nothing downstream depends on how the network delivers.
            while count < len(view) and (more := self._inner.readinto(view[count:])):
                count += more
        self._position += count
        if count < len(view) and self._position < self._size:
            raise UserError(f"it ended after {self._position:,} of {self._size:,} bytes; run again")
        return count


@contextmanager
def _transferring() -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each backend has errors of its own, with no common base.
        raise UserError(f"the transfer failed: {remote.describe(error)}") from error


def _origin(source: Reading, file: RawFile) -> str:
    return file.location if file.location.startswith("hf://") else origin_of(source)


@contextmanager
def _unpacked(stored: BinaryIO, file: RawFile) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        content = stored
        for _ in range(2):  # A web server may compress a compressed file again.
            if compression := signatures.compression_in(head(content)):
                # One more buffer, so that `head` sees as much of a compressed file as of a plain one.
                unbuffered = cast(io.RawIOBase, _decompressed(content, compression))
                content = stack.enter_context(io.BufferedReader(unbuffered, _CHUNK_BYTES))
        if content is stored and names.compression_of(file.name):
            signatures.check_uncompressed(head(content), file.format)
        signatures.check_format(head(content), file.format)
        yield content


def _decompressed(stored: BinaryIO, compression: str) -> BinaryIO:
    if compression == "gzip":
        return cast(BinaryIO, igzip.open(stored))
    if compression == "zstd":
        # Large dumps are made with `zstd --long=31`, which the default window refuses.
        return cast(BinaryIO, zstd.open(stored, options={zstd.DecompressionParameter.window_log_max: 31}))
    return _reader(_members(stored, bz2.BZ2Decompressor if compression == "bz2" else lzma.LZMADecompressor))


def _members(stored: BinaryIO, start: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` take a damaged second member for trailing rubbish, and stop without a word."""
    data = stored.read(_CHUNK_BYTES)
    while data:
        member = start()
        while not member.eof:
            if member.needs_input and not (data := data or stored.read(_CHUNK_BYTES)):
                raise EOFError("it ends before its end-of-stream marker")
            yield member.decompress(data, _CHUNK_BYTES)
            data = b""
        data = member.unused_data
        while not (data := data.lstrip(b"\0")) and (data := stored.read(_CHUNK_BYTES)):
            pass  # xz allows zeros between members.


def _transcoded(content: BinaryIO, encoding: str) -> Iterator[bytes]:
    chunks = iter(lambda: content.read(_CHUNK_BYTES), b"")
    try:
        for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise UserError(f"it is not valid {encoding} ({error}); check `encoding`") from error


def _reader(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(chunks), _CHUNK_BYTES)


class _Joined(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
