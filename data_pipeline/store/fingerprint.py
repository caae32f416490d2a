"""Names for results, and checksums for files."""

import hashlib
import re
from typing import Any, BinaryIO

import msgspec
import xxhash

NAME_LENGTH = 20
_FINGERPRINT = re.compile(rf"\b[0-9a-f]{{{NAME_LENGTH}}}\b", re.ASCII)


def fingerprint(*inputs: Any) -> str:
    """80 bits that depend on the values of `inputs` (anything JSON can hold), and not on the order of their keys."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(inputs, order="sorted"))[:NAME_LENGTH]


def is_fingerprint(name: str) -> bool:
    return bool(_FINGERPRINT.fullmatch(name))


def fingerprints_in(content: bytes | None) -> set[str]:
    """The fingerprints that a manifest mentions, alone or as part of a path."""
    return set(_FINGERPRINT.findall((content or b"").decode(errors="replace")))


def checksum(stream: BinaryIO) -> str:
    """What `xxhsum -H2` prints."""
    return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]
