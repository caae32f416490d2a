"""Reads annotation files with the readers of text, and finds the media that each record names."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.fields import excerpt, take_media_names
from data_pipeline.multimodal.listing import MEDIA_ENDINGS, MediaListing, ending_of
from data_pipeline.multimodal.samples import Dropped, MediaFile, MediaRecord
from data_pipeline.readers import remote
from data_pipeline.readers.file_tree import RawFile
from data_pipeline.readers.whole_records import read_whole


def read_annotations(source: MediaSource, file: RawFile, finder: "MediaFinder") -> Iterator[MediaRecord]:
    try:
        for row, line, name, fields, problem in read_whole(source.reading(), file):
            try:
                if problem:
                    raise Dropped("unreadable", problem)
                names = take_media_names(fields, source.media_field)
                if file.format == "parquet":  # Its reader has joined a list of names, as it does a list of texts.
                    names = [
                        one for written in names for one in (written.split("\n") if type(written) is str else [written])
                    ]
                media = [finder.find(file.name, written) for written in names]
                yield MediaRecord(row, line, name, fields, media)
            except Dropped as dropped:
                yield MediaRecord(row, line, name, fault=(dropped.reason, dropped.problem))
    except UserError as error:
        raise UserError(str(error).replace("`text_field`", "`media_field`")) from error


class MediaFinder:
    """Looks names up in the listing, so that nothing outside it is ever opened."""

    def __init__(self, source: MediaSource, listing: MediaListing) -> None:
        self._source, self._listing = source, listing
        self._real_folder = os.path.join(os.path.realpath(listing.folder), "")
        self.unnamed = set(listing.media)
        """The media files that no record has named so far."""

    def find(self, file: str, written: Any) -> MediaFile:
        """`file` is the annotation file that gives the name. Raises `Dropped`."""
        if not isinstance(written, str):
            raise Dropped("invalid", f"a file name is not text: {excerpt(written)}")
        base = "" if self._source.media_path else posixpath.dirname(file)
        name = written.strip().replace("\\", "/")
        within = name.removeprefix(f"{self._listing.folder}/")
        name = posixpath.normpath(within if within != name else posixpath.join(base, name))
        if re.match(r"/|\.\.(/|$)", name) or re.match(r"\w+:/", within):
            raise Dropped("outside_source", f"{excerpt(written)} is not within the source")
        if ending_of(name) not in MEDIA_ENDINGS:
            raise Dropped("unsupported_media", f"{excerpt(written)} is not an image or audio of a kind that is read")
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
