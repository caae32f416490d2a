"""Which files a source consists of, and whether each is still as it was.

Every file is listed as data or as skipped, with the reason; only hidden files and markers go unmentioned. No file's
contents are read and nothing heavy is imported, since a run with nothing to do goes no further than this.
"""

import os

import msgspec

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import local, names, remote
from data_pipeline.readers.found import Found


class RawFile(msgspec.Struct, frozen=True):
    name: str
    """POSIX path relative to the folder or to the glob's fixed prefix; the base name for a single file."""
    size: int
    """Bytes; 0 if unknown."""
    stamp: str
    """Changes whenever the bytes may have."""
    location: str = ""
    """Where the readers open it. Not part of its identity."""
    format: str = ""
    """Which reader it gets."""


class Listing(msgspec.Struct, frozen=True):
    files: list[RawFile]
    """Sorted by name."""
    skipped: dict[str, str]
    """Name to reason. A name that ends in a slash stands for a whole folder."""
    pinned: bool = False
    """The files belong to one commit of a hub dataset, so this listing holds until the settings change."""


def list_source(source: Reading, *, output: str | None = None) -> Listing:
    """Lists a source, leaving out whatever lies under `output`."""
    origin = origin_of(source)
    found = _find(source, output)
    files, skipped = [], dict(found.skipped)
    for name, entry in sorted(found.files.items()):
        if why := names.why_excluded(name, source.exclude) or _why_unread(source, name, found):
            skipped[name] = why
        else:
            kind = source.format or names.format_of(name) or ""
            files.append(RawFile(name, entry.size, entry.stamp, entry.location, kind))
    skipped = dict(sorted(skipped.items()))
    if not files:
        reasons = [f"\n  {name}: {why}" for name, why in skipped.items()]
        more = f"\n  and {len(reasons) - 5} more" if len(reasons) > 5 else ""
        raise UserError(f"{origin} has no file to read{''.join(reasons[:5])}{more}")
    return Listing(files, skipped)


def is_unchanged(source: Reading, file: RawFile) -> bool:
    """Whether a file still has the stamp it was listed with. A file that is gone has changed."""
    if remote.is_url(origin := origin_of(source)):
        return remote.has_stamp(origin, file.location, file.stamp)
    try:
        return local.stamp(os.stat(file.location)) == file.stamp
    except OSError:
        return False


def origin_of(source: Reading) -> str:
    return (source.path or source.dataset or "").removeprefix("file://")


def _find(source: Reading, output: str | None) -> Found:
    origin = origin_of(source)
    if remote.is_url(origin):
        return remote.find(origin, output=output)
    local_output = output.removeprefix("file://") if output and not remote.is_url(output) else None
    return local.find(origin, output=local_output, exclude=source.exclude)


def _why_unread(source: Reading, name: str, found: Found) -> str | None:
    if found.named:
        return names.why_no_reader(name, source.format)
    return names.why_not_data(name, found.files, source.format)
