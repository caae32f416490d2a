"""What a file's name says about it: its format and compression, or why it is not data.

Names are POSIX paths relative to the source, and letter case never matters for an ending.
"""

import re
from collections.abc import Container, Sequence
from fnmatch import fnmatchcase

from data_pipeline.config.reading import Format

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
_FORMATS: dict[str, Format] = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "pq": "parquet",
    "arrow": "arrow",
    "feather": "arrow",
    "txt": "text",
    "wet": "wet",
}
_MARKER = re.compile(
    r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini|.*_\$folder\$|.*:Zone\.Identifier"
    r"|_(SUCCESS|DONE|delta_log|metadata|common_metadata|started_\d+|committed_\w+)",
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = re.compile(
    r"\.(part|partial|filepart|tmp|temp|crdownload|download|incomplete|inprogress|_copying_|gstmp|aria2)$"
    r"|(^|/)_temporary/",
    re.IGNORECASE,
)
_DESCRIPTION = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|checksums?|(md5|sha\d+)sums?)(\.(txt|md|rst|cff))?"
    r"|dataset_(info|infos|dict)\.json|state\.json",
    re.IGNORECASE,
)
DESCRIBES = "describes the data; to read it, give it as the `path`"
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(name.rpartition(".")[2].lower()) if "." in name else None


def format_of(name: str) -> Format | None:
    return _FORMATS.get(_ending(name))


def is_hidden(base_name: str) -> bool:
    """Whether a file or folder is the bookkeeping of some tool, too common to be worth a mention."""
    return _MARKER.fullmatch(base_name) is not None


def why_excluded(name: str, patterns: Sequence[str]) -> str | None:
    for pattern in patterns:
        parts = pattern.removeprefix("./").strip("/").split("/")
        if matches(parts if "/" in pattern.rstrip("/") else ["**", *parts], name.split("/")):
            return f"matches '{pattern}' in `exclude`"
    return None


def why_not_data(name: str, others: Container[str]) -> str | None:
    """Why a file found in a folder or by a glob is left unread. `others` holds the names found with it."""
    base = name.rpartition("/")[2]
    # These two downloaders give the unfinished file its final name, and keep a second file beside it meanwhile.
    if _UNFINISHED.search(name) or f"{name}.aria2" in others or f"{name}.part" in others:
        return "half-copied, or still being written"
    if base.lower().endswith(("~", ".bak", ".orig")):
        return "a backup copy"
    if _DESCRIPTION.fullmatch(base):
        return DESCRIBES
    if _DATASETS_CACHE.fullmatch(base):
        return "a cache file of the `datasets` library"
    return None


def why_no_reader(name: str, forced: Format | None) -> str | None:
    ending = _ending(name)
    if ending in ("zip", "tar", "tgz", "7z", "rar"):
        return "an archive; unpack it"
    if forced or ending in _FORMATS:
        return None
    if ending == "warc":
        return "a WARC file holds raw responses, not text; use the crawl's WET files"
    return "its ending names no known format; set `format` to read it"


def matches(pattern: Sequence[str], parts: Sequence[str], *, folder: bool = False) -> bool:
    """Whether a glob matches a path or a folder above it; with `folder`, whether it might match something inside."""
    if not pattern:
        return True
    if not parts:
        return folder
    if pattern[0] == "**":
        return any(matches(pattern[1:], parts[depth:], folder=folder) for depth in range(len(parts) + 1))
    same = parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])
    return same and matches(pattern[1:], parts[1:], folder=folder)


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def _ending(name: str) -> str:
    endings = name.rpartition("/")[2].lower().split(".")[1:]
    if endings and endings[-1] in _COMPRESSIONS:
        endings.pop()
    return endings[-1] if endings else ""
