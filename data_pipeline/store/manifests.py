"""Typed JSON files that carry a format version and a checksum of their own content."""

from typing import TypeVar

import msgspec

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place

FORMAT_VERSION = 1

Manifest = TypeVar("Manifest", bound=msgspec.Struct)


def encode_manifest(manifest: msgspec.Struct) -> bytes:
    content = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(manifest)}
    return msgspec.json.format(msgspec.json.encode(content | {"checksum": fingerprint(content)})) + b"\n"


def save_manifest(place: Place, manifest: Manifest, *, durable: bool = False) -> Manifest:
    place.write(encode_manifest(manifest), durable=durable)
    return manifest


def load_manifest(place: Place, kind: type[Manifest]) -> Manifest | None:
    """None if the file is missing or damaged: either way, what it describes has to be made again."""
    try:
        content = msgspec.json.decode(place.read() or b"", type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if content.pop("checksum", None) != fingerprint(content):
        return None
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(f"{place} has format version {content['format_version']}. Upgrade data-pipeline to read it.")
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError:  # Such as the `current.json` of a source that was of the other kind.
        return None


def require_manifest(place: Place, kind: type[Manifest]) -> Manifest:
    if not (manifest := load_manifest(place, kind)):
        raise DamagedFile(f"{place} is missing or damaged")
    return manifest
