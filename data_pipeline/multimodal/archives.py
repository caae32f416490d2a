"""Reads a WebDataset tar. Members are grouped by name, wherever in the tar they lie, and are never unpacked."""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.fields import excerpt, has, take_media_names
from data_pipeline.multimodal.listing import MEDIA_ENDINGS, ending_of
from data_pipeline.multimodal.samples import Dropped, MediaFile, MediaRecord
from data_pipeline.readers import names, remote, signatures, streams
from data_pipeline.readers.file_tree import RawFile
from data_pipeline.readers.records import MAX_DOCUMENT_BYTES
from data_pipeline.readers.whole_records import parse_whole

Members = dict[str, tarfile.TarInfo]
"""One sample's, by part: what follows the sample's key and a dot."""

_TEXT_PARTS = ("txt", "json")


def read_archive(source: MediaSource, file: RawFile, scratch: Path) -> Iterator[tuple[MediaRecord, list[bytes]]]:
    """Each record, with the content of its media. A tar that is not whole raises a `UserError`."""
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(
                streams.open_seekable(source.reading(), file, in_one_pass=True, scratch=scratch)
            )
            tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:", errors="replace"))
            for row, (key, members) in enumerate(_grouped(tar)):
                try:
                    yield _record(source, tar, MediaRecord(row, id=key), members)
                except Dropped as dropped:
                    yield MediaRecord(row, id=key, fault=(dropped.reason, dropped.problem)), []
    except UserError as error:
        raise UserError(f"{file.name}: {error}") from error
    except (tarfile.TarError, *streams.DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(
            f"{file.name}: cut short, corrupt or not a tar ({remote.describe(error)}); copy it again, or `exclude` it"
        ) from error


def _grouped(tar: tarfile.TarFile) -> list[tuple[str, Members]]:
    named = [(posixpath.normpath(member.name), member) for member in tar if not member.isdir()]
    signatures.check_end_of_tar(tar)
    named = [pair for pair in named if not any(map(names.is_hidden, pair[0].replace("../", "").split("/")))]
    dotted = _dotted_keys([name for name, _ in named])
    groups: list[tuple[str, Members]] = []
    latest: dict[str, Members] = {}
    for name, member in named:
        key = _stem(name)
        if key in dotted:
            key = next((stem for stem in _shortened(name) if stem in dotted[key]), posixpath.splitext(name)[0])
        if not (part := name[len(key) + 1 :].lower()):
            continue
        if key not in latest or part in latest[key]:  # Writers do not check that keys differ.
            groups.append((key, {}))
            latest[key] = groups[-1][1]
        latest[key][part] = member
    return groups


def _dotted_keys(members: list[str]) -> dict[str, set[str]]:
    """The keys that have dots of their own, such as `22.05`, by their stem.

    Such a key has a media file and a text, while its stem, WebDataset's key, has no text and would give no sample.
    """
    texts = {posixpath.splitext(name)[0] for name in members if ending_of(name) in _TEXT_PARTS}
    media = {posixpath.splitext(name)[0] for name in members if ending_of(name) in MEDIA_ENDINGS}
    dotted: dict[str, set[str]] = {}
    for key in texts & media:
        if _stem(key) not in texts:
            dotted.setdefault(_stem(key), set()).add(key)
    return dotted


def _stem(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def _shortened(name: str) -> Iterator[str]:
    """The name without its last ending, without its last two, and so on."""
    while (shorter := posixpath.splitext(name)[0]) != name:
        yield (name := shorter)


def _record(
    source: MediaSource, tar: tarfile.TarFile, record: MediaRecord, members: Members
) -> tuple[MediaRecord, list[bytes]]:
    fields = {}
    if "json" in members and (parsed := parse_whole(source.reading(), _text(source, tar, members["json"]))):
        if parsed.problem:
            raise Dropped("unreadable", parsed.problem)
        fields, record = parsed.fields, replace(record, id=parsed.id or record.id)
    if "txt" in members:
        caption = _text(source, tar, members["txt"]).decode()
        fields = {source.text_field: caption} | fields if source.text_field else fields | {"text": caption}
    if source.text_field and (part := source.text_field.lower()) in members and not has(fields, source.text_field):
        fields[source.text_field] = _text(source, tar, members[part]).decode()
    if not fields and (others := [part for part in members if ending_of(members[part].name) not in MEDIA_ENDINGS]):
        raise Dropped("no_text", f"it has no fields; `text_field` may name one of its parts, {excerpt(others)}")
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
