"""Takes out of a PNG the text and colour profile that are too large for Pillow, which would refuse the whole file.

Raising Pillow's limits would not do: a trainer's loader, such as Energon's, opens the stored file with the usual ones.
"""

import struct
import zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Pillow's defaults for MAX_TEXT_CHUNK, which is of one compressed chunk, and for MAX_TEXT_MEMORY.
_MOST_UNPACKED = 1 << 20
_MOST_IN_ALL = 64 << 20
_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4


def without_oversized_notes(content: bytes) -> bytes:
    """Any other file, and any other byte of a PNG, stays as it is."""
    if not content.startswith(_SIGNATURE):
        return content
    kept, kept_from, at, total = [], 0, len(_SIGNATURE), 0
    while at + _HEADER.size <= len(content):
        length, kind = _HEADER.unpack_from(content, at)
        data = at + _HEADER.size
        end = data + length + _CHECKSUM_BYTES
        if kind == b"IEND" or end > len(content):
            break
        if kind in _NOTES:
            size = _size(kind, content[data : data + length])
            if size is None or total + size > _MOST_IN_ALL:
                kept.append(content[kept_from:at])
                kept_from = end
            else:
                total += size
        at = end
    return b"".join([*kept, content[kept_from:]])


def _size(kind: bytes, data: bytes) -> int | None:
    """A note's bytes once it is unpacked, or None if Pillow would not unpack that many."""
    value = data.partition(b"\0")[2]  # What follows its keyword.
    if kind == b"tEXt" or (kind == b"iTXt" and value.startswith(b"\0")):
        return len(value)
    # Both name a method of compression first. iTXt also has a flag before it, and a language and a title after it.
    packed = value[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else value[1:]
    unpacker = zlib.decompressobj()
    try:
        size = len(unpacker.decompress(packed, _MOST_UNPACKED))
    except zlib.error:  # Pillow passes over it.
        return 0
    return None if unpacker.unconsumed_tail else size
