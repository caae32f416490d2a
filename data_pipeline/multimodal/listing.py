"""Which annotation files, tars and media files a source consists of. Nothing is opened."""

import os
import posixpath
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.readers import names
from data_pipeline.readers.file_tree import Entry, FileTree, RawFile
from data_pipeline.readers.listing import find
from data_pipeline.readers.partitions import with_partitions

IMAGE_ENDINGS = ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff")
AUDIO_ENDINGS = ("wav", "flac", "mp3", "ogg", "oga", "opus")
MEDIA_ENDINGS = (*IMAGE_ENDINGS, *AUDIO_ENDINGS, "img", "")
"""The last two leave the kind to the content."""

TABLES = ("jsonl", "json", "csv", "tsv", "parquet")
_TAR = re.compile(r"\.(tar(\.(gz|zst|bz2|xz))?|tgz)$", re.IGNORECASE)
# What img2dataset and Energon leave beside each tar.
_BESIDE_A_TAR = re.compile(r"(\.parquet|_stats\.json|\.tar\.idx)$")


@dataclass(frozen=True)
class MediaListing:
    files: list[RawFile]
    """Annotation files, and tars, whose format is `tar`. Sorted by name."""
    folder: str
    """The path or URL that no file name may lead out of."""
    media: dict[str, Entry]
    """By name within `folder`."""
    skipped: dict[str, str]


def ending_of(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def list_media_source(source: MediaSource, *, output: str | None = None) -> MediaListing:
    tree = find(source.path, source.reading(), output)
    files, skipped, exclude = [], dict(tree.skipped), source.reading().exclude
    for name, entry in sorted(tree.files.items()):
        tar = _BESIDE_A_TAR.sub(".tar", name)
        if (ending_of(name) in MEDIA_ENDINGS and not tree.named) or (tar != name and tar in tree.files):
            continue
        kind = "tar" if _TAR.search(name) else source.format or names.format_of(name) or ""
        why = names.why_excluded(name, exclude) or (None if tree.named else names.why_not_data(name, tree.files))
        if why or kind not in (*TABLES, "tar"):
            skipped[name] = why or "neither annotations, a tar, nor an image or audio of a kind that is read"
        elif not entry.size and kind != "tar":
            skipped[name] = "an empty file"
        else:
            files.append(RawFile(name, entry.size, entry.stamp, entry.location, kind))
    if not files:
        raise UserError(
            f"{source.path} has no metadata.jsonl, metadata.csv, conversation JSON or WebDataset tar "
            "to pair its media with text." + "".join(f"\n  {name}: {why}" for name, why in list(skipped.items())[:5])
        )
    _refuse_two_metadata_files(source, files)
    # A tar's samples keep their own fields alone.
    tables = with_partitions([file for file in files if file.format != "tar"], tree.partitions)
    files = sorted([*tables, *(file for file in files if file.format == "tar")], key=lambda file: file.name)
    folder = (source.media_path or _folder_of(source.path, tree)).rstrip("/")
    if folder != source.path.rstrip("/") and any(file.format != "tar" for file in files):
        tree = find(folder, source.reading(), output)
        if tree.named:
            raise UserError(f"{folder} is a file, but `media_path` names a folder")
    media = {
        name: entry
        for name, entry in sorted(tree.files.items())
        if ending_of(name) in MEDIA_ENDINGS and not (names.why_excluded(name, exclude) or names.why_not_data(name, ()))
    }
    return MediaListing(files, folder, media, dict(sorted(skipped.items())))


def _refuse_two_metadata_files(source: MediaSource, files: list[RawFile]) -> None:
    """One is most likely the other's conversion, and every sample would be there twice."""
    for first, second in pairwise(file.name for file in files if re.search(r"(^|/)metadata\.[^/]*$", file.name)):
        if posixpath.dirname(first) == posixpath.dirname(second):
            raise UserError(f"{source.path} has both {first} and {second}; remove or `exclude` one.")


def _folder_of(path: str, tree: FileTree) -> str:
    if tree.named:
        return path.rpartition("/")[0]
    return path if os.path.isdir(path) else "/".join(takewhile(lambda part: not names.is_glob(part), path.split("/")))
