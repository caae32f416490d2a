"""The files that `--input` names, and their parts."""

import logging
import os
import re

from msgspec.structs import replace
from pydantic import ValidationError

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError, cause_of
from data_pipeline.readers import names, remote, streams
from data_pipeline.readers.listing import RawFile, list_source
from data_pipeline.readers.reader import FilePart, naming, split

log = logging.getLogger(__name__)

READING_SETTINGS = ("format", "encoding", "document_per", "delimiter", "quoting", "header_line", "exclude")
# Small parts keep memory low and every worker busy; they grow only so that there are not too many.
PART_BYTES = 4 << 20
MOST_PARTS = 20_000
_SETTING = re.compile(rf"`({'|'.join(READING_SETTINGS)})(?:: ([\w-]+))?`")
_OPENS_AN_OBJECT = re.compile(rb'\s*\{\s*"')


def in_flags(message: str) -> str:
    """A message that names settings of the pipeline, with these commands' flags instead."""
    for setting, flag in {"`text_field`": "--json-keys", "`path`": "--input", "execution.workers": "--workers"}.items():
        message = message.replace(setting, flag)
    return _SETTING.sub(lambda match: f"--read {match[1]}={match[2] or '...'}", message)


def source_of(path: str, given: list[str], **defaults: str) -> Reading:
    """`given` has the `SETTING=VALUE` words of `--read`. Each `exclude` adds a glob."""
    pairs = [word.partition("=")[::2] for word in given]
    settings = dict(pairs) | {"exclude": [value for name, value in pairs if name == "exclude"]}
    if unknown := [name for name in settings if name not in READING_SETTINGS]:
        raise UserError(f"--read: '{unknown[0]}' is none of {', '.join(READING_SETTINGS)}.")
    try:
        return Reading.model_validate(
            {"path": path if remote.is_url(path) else os.path.abspath(path)} | defaults | settings
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"--read {first['loc'][0]}: {cause_of(first)}") from None


def parts_of(source: Reading) -> list[FilePart]:
    """Megatron takes any file for JSON Lines. So does this, where the name says nothing else or the content says so."""
    path = source.path or ""
    unnamed = not source.format and not names.format_of(path) and os.path.isfile(path)
    listing = list_source(source.model_copy(update={"format": "jsonl"}) if unnamed else source)
    for name, why in listing.skipped.items():
        log.warning("skipped %s: %s", name, in_flags(why))
    files = [replace(file, format="jsonl") if _is_misnamed(source, file) else file for file in listing.files]
    # A power of two, so that adding a file seldom moves the parts of the others.
    size = max(PART_BYTES, 1 << (sum(file.size for file in files) // MOST_PARTS).bit_length())
    return [part for file in files for part in split(source, file, size)]


def _is_misnamed(source: Reading, file: RawFile) -> bool:
    if source.format or file.format != "text":
        return False
    with naming(file), streams.open_utf8(source, file) as stream:
        return bool(_OPENS_AN_OBJECT.match(streams.head(stream)))
