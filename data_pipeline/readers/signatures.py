"""What a file's own bytes say that it is, whatever its name."""

import re
import tarfile
from typing import BinaryIO, cast

from data_pipeline.errors import UserError

_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # `pzstd` starts with a frame to be skipped.
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
}
_TABLES = {"parquet": re.compile(rb"PAR1\x15"), "arrow": re.compile(rb"ARROW1\0\0")}
_NOT_READ = {
    re.compile(rb"PK\x03\x04"): "a zip archive or an office document; unpack or convert it",
    re.compile(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07"): "a 7z or RAR archive; unpack it",
    re.compile(rb"\x04\x22\x4d\x18|\x1f\x9d|\xff\x06\0\0sNaPpY"): "compressed with lz4, LZW or Snappy; unpack it",
    re.compile(rb"version https://git-lfs\S+\r?\noid "): "a Git LFS pointer in place of the data; run `git lfs pull`",
}
_UNMISTAKABLE = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]|PAR1|ARROW1|\xff\xff\xff\xff|WARC/")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SHORTEST_COMPRESSED_FILE = 10


def compression_in(head: bytes) -> str | None:
    return next((name for name, start in _COMPRESSIONS.items() if start.match(head)), None)


def check_uncompressed(head: bytes, kind: str) -> None:
    """Raises unless a file that is named as compressed, but is not, plainly holds the format `kind`.

    Any other may have lost its first bytes, or be a server's error page.
    """
    if _is_tar(head) or (kind != "text" and _UNMISTAKABLE.match(head)):
        return
    check_format(head, kind)
    if len(head) < _SHORTEST_COMPRESSED_FILE or _CONTROL.search(head):
        raise EOFError("it does not start as a compressed file does" if head else "the file is empty")
    raise UserError(
        f"it is not compressed, but text that starts with {head[:60].decode(errors='replace')!r}. "
        "If that is the data, take the last ending off its name"
    )


def check_format(head: bytes, kind: str) -> None:
    """Raises if uncompressed content that is to be read as the format `kind` is plainly something else."""
    if _is_tar(head):
        if kind == "tar":
            return
        raise UserError("it is a tar archive; unpack it, or read the files in it with `path: tar://::/its/whole/path`")
    for name, start in _TABLES.items():
        if name != kind and start.match(head):
            raise UserError(f"it holds {name}, not {kind}; end its name with .{name}, or set `format: {name}`")
    for start, what in _NOT_READ.items():
        if start.match(head):
            raise UserError(f"it is {what}, or `exclude` it")


def check_end_of_tar(tar: tarfile.TarFile) -> None:
    """Raises unless the members that have been listed are all. tarfile takes a damaged header, or none, for the end."""
    stream = cast(BinaryIO, tar.fileobj)
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE) or any(
        block.strip(b"\0") for block in iter(lambda: stream.read(1 << 20), b"")
    ):
        raise tarfile.ReadError(f"no member and no end at byte {tar.offset:,}")


def _is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True
