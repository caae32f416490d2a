"""Reads a WebDataset tar. Members are grouped by name, wherever in the tar they lie, and are never unpacked."""

import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.fields import excerpt, take_media_names
from data_pipeline.multimodal.listing import MEDIA_ENDINGS, ending_of
from data_pipeline.multimodal.samples import Dropped, MediaFile, Record
from data_pipeline.readers import names, remote, streams
from data_pipeline.readers.found import RawFile
from data_pipeline.readers.records import MAX_DOCUMENT_BYTES
from data_pipeline.readers.whole_records import parse_whole

Members = dict[str, tarfile.TarInfo]
"""One sample's, by part: what follows the first dot of the base name."""


def read_archive(source: MediaSource, file: RawFile, scratch: Path) -> Iterator[tuple[Record, list[bytes]]]:
    """Each record, with the content of its media. A tar that is not whole raises a `UserError`."""
    try:
        with ExitStack() as stack:
            stream = _seekable(source, file, scratch, stack)
            tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:", errors="replace"))
            for row, (key, members) in enumerate(_grouped(tar, stream)):
                try:
                    yield _record(source, tar, Record(row, id=key), members)
                except Dropped as dropped:
                    yield Record(row, id=key, fault=(dropped.reason, dropped.problem)), []
    except (tarfile.TarError, *streams.DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(
            f"{file.name}: cut short, corrupt or not a tar ({remote.describe(error)}); copy it again, or `exclude` it"
        ) from error


def _seekable(source: MediaSource, file: RawFile, scratch: Path, stack: ExitStack) -> BinaryIO:
    file = replace(file, name=re.sub(r"(?i)\.tgz$", ".tar.gz", file.name))
    stream = stack.enter_context(streams.open_content(source.reading(), file))
    if not (names.compression_of(file.name) or remote.is_url(source.path)):
        return stream
    copy = stack.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _grouped(tar: tarfile.TarFile, stream: BinaryIO) -> list[tuple[str, Members]]:
    groups: list[tuple[str, Members]] = []
    latest: dict[str, Members] = {}
    for member in tar:
        name = posixpath.normpath(member.name)
        folder, base = posixpath.split(name)
        stem, _, part = base.partition(".")
        if member.isdir() or not part or any(map(names.is_hidden, name.replace("../", "").split("/"))):
            continue
        key = posixpath.join(folder, stem)
        if key not in latest or part.lower() in latest[key]:  # Writers do not check that keys differ.
            groups.append((key, {}))
            latest[key] = groups[-1][1]
        latest[key][part.lower()] = member
    # tarfile takes a damaged header, or the lack of one, for the end.
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE) or any(
        block.strip(b"\0") for block in iter(lambda: stream.read(1 << 20), b"")
    ):
        raise tarfile.ReadError(f"no member and no end at byte {tar.offset:,}")
    return groups


def _record(source: MediaSource, tar: tarfile.TarFile, record: Record, members: Members) -> tuple[Record, list[bytes]]:
    fields = {}
    if "json" in members and (parsed := parse_whole(source.reading(), _text(source, tar, members["json"]))):
        if parsed.problem:
            raise Dropped("unreadable", parsed.problem)
        fields, record = parsed.fields, replace(record, id=parsed.id or record.id)
    if "txt" in members:
        caption = _text(source, tar, members["txt"]).decode()
        fields = {source.text_field: caption} | fields if source.text_field else fields | {"text": caption}
    chosen = _media(members, [str(name) for name in take_media_names(fields, source.media_field)])
    media = [MediaFile(member.name, member.size) for member in chosen]
    contents = [_content(tar, member, source.max_bytes) for member in chosen]
    return replace(record, fields=fields, media=media), contents


def _media(members: Members, named: list[str]) -> list[tarfile.TarInfo]:
    """In the order in which the JSON names them. Where its names are those from before packing, by number."""
    media = {part: member for part, member in members.items() if ending_of(member.name) in MEDIA_ENDINGS}
    known = media | {name: member for member in media.values() for name in (member.name, Path(member.name).name)}
    if len(set(named)) > len(media):
        raise Dropped("missing_media", f"it names {excerpt(named)}, but its parts are {excerpt(list(members))}")
    first = [known[name] for name in named] if set(named) <= set(known) else []
    by_number = sorted(media, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(12), part))
    return first + [media[part] for part in by_number if media[part] not in first]


def _text(source: MediaSource, tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    try:
        text = _content(tar, member, MAX_DOCUMENT_BYTES).decode(source.encoding)
        return text.removeprefix("\ufeff").replace("\r\n", "\n").encode()
    except UnicodeError:
        raise Dropped("unreadable", f"{excerpt(member.name)} is not {source.encoding}; see `encoding`") from None


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo, most: int) -> bytes:
    try:
        stream = tar.extractfile(member)  # A link is followed within the tar only.
    except (KeyError, RecursionError):
        stream = None
    if not stream:
        raise Dropped("outside_source", f"{excerpt(member.name)} is neither a file nor a link to one in the tar")
    if stream.seek(0, 2) > most:
        raise Dropped("oversized_media", f"{excerpt(member.name)} has {stream.tell():,} bytes, more than {most:,}")
    stream.seek(0)
    return stream.read()
