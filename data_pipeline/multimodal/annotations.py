"""Reads annotation files with the readers of text, and finds the media that each record names."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.fields import excerpt, take_media_names
from data_pipeline.multimodal.listing import MEDIA_ENDINGS, MediaListing, ending_of
from data_pipeline.multimodal.samples import Dropped, MediaFile, Record
from data_pipeline.readers import reader, remote
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.records import Batch

NO_FIELD = "\0"
"""As the text field, it leaves every field of a JSON record in `meta`."""


def read_annotations(source: MediaSource, file: RawFile, finder: "MediaFinder") -> Iterator[Record]:
    # A table's header is found by a column that it must have.
    column = NO_FIELD if file.format in ("json", "jsonl") else source.media_field or "file_name"
    row = lines = 0
    try:
        for batch in reader.read(source.reading(column), reader.Part(file)):
            for record in records_of(batch, column, row, lines):
                yield record if record.fault else _with_media(source, file, record, finder)
            row, lines = row + len(batch.table), lines + batch.lines
    except UserError as error:
        raise UserError(str(error).replace("`text_field`", "`media_field`")) from error


def records_of(batch: Batch, column: str, first_row: int, lines_before: int = 0) -> Iterator[Record]:
    for row, read in enumerate(batch.table.to_pylist(), first_row):
        fields = {} if read["text"] is None else {column: read["text"]}
        fields |= msgspec.json.decode(read["meta"] or "{}")
        fault = ("unreadable", read["problem"]) if read["problem"] else None
        yield Record(row, read["line"] and read["line"] + lines_before, read["id"], fields, fault=fault)


class MediaFinder:
    """Looks names up in the listing, so that nothing outside it is ever opened."""

    def __init__(self, source: MediaSource, listing: MediaListing) -> None:
        self._source, self._listing = source, listing
        self._real_folder = os.path.join(os.path.realpath(listing.folder), "")
        self.unnamed = set(listing.media)
        """The media files that no record has named so far."""

    def find(self, file: str, given: Any) -> MediaFile:
        """`file` is the annotation file that gives the name. Raises `Dropped`."""
        if not isinstance(given, str):
            raise Dropped("invalid", f"a file name is not text: {excerpt(given)}")
        base = "" if self._source.media_path else posixpath.dirname(file)
        name = given.strip().replace("\\", "/")
        within = name.removeprefix(f"{self._listing.folder}/")
        name = posixpath.normpath(within if within != name else posixpath.join(base, name))
        if re.match(r"/|\.\.(/|$)", name) or re.match(r"\w+:/", within):
            raise Dropped("outside_source", f"{excerpt(given)} is not within the source")
        if ending_of(name) not in MEDIA_ENDINGS:
            raise Dropped("unsupported_media", f"{excerpt(given)} is not an image or audio of a kind that is read")
        if name not in self._listing.media:
            name = self._by_spelling.get(unicodedata.normalize("NFC", name), name)
        if not (entry := self._listing.media.get(name)):
            raise Dropped("missing_media", f"{excerpt(name)} is not there")
        self.unnamed.discard(name)
        may_be_anywhere = self._source.follow_links or remote.is_url(self._listing.folder)
        if not (may_be_anywhere or os.path.realpath(entry.location).startswith(self._real_folder)):
            raise Dropped("outside_source", f"{excerpt(name)} is behind a link that leaves it; see `follow_links`")
        return MediaFile(name, entry.size, entry.stamp)

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        """macOS stores an accent apart from its letter."""
        return {unicodedata.normalize("NFC", name): name for name in self._listing.media if not name.isascii()}


def _with_media(source: MediaSource, file: RawFile, record: Record, finder: MediaFinder) -> Record:
    fields = dict(record.fields)
    try:
        media = [finder.find(file.name, name) for name in take_media_names(fields, source.media_field)]
    except Dropped as dropped:
        return replace(record, fields={}, fault=(dropped.reason, dropped.problem))
    return replace(record, fields=fields, media=media)
