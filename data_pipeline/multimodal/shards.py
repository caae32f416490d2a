"""A WebDataset shard as Energon reads it: a plain tar, and beside it the offset of each sample and of their end.

A sample's first part is its JSON, so that it can be read without the media.
"""

import tarfile
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import numpy as np

from data_pipeline.errors import DamagedFile
from data_pipeline.multimodal.samples import Sample
from data_pipeline.store.place import Place

BLOCK = tarfile.BLOCKSIZE

_decode = msgspec.json.Decoder(Sample).decode


class ShardWriter:
    """Headers hold no time and no owner, so the same samples give the same bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._offsets = stream, [0]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def add(self, key: str, sample: Sample, parts: dict[str, bytes]) -> None:
        for part, content in {"json": msgspec.json.encode(sample), **parts}.items():
            header = tarfile.TarInfo(f"{key}.{part}")
            header.size = len(content)
            self._stream.writelines([header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)])
        self._offsets.append(self._stream.tell())

    def finish(self) -> bytes:
        """Ends the tar, and returns the content of its `.idx`."""
        self._stream.write(bytes(2 * BLOCK))
        self._stream.flush()
        return np.array(self._offsets, "<u8").tobytes()


def read_offsets(shard: Place) -> np.ndarray:
    content = shard.with_suffix(".idx").read()
    if not content or len(content) % 8:
        raise DamagedFile(f"{shard}.idx is missing or damaged")
    return np.frombuffer(content, "<u8")


def read_sample(shard: Place, start: int, stop: int) -> tuple[str, Sample, dict[str, bytes]]:
    """The key, the sample and its other parts, in one read."""
    content, parts, at = shard.fs.cat_file(shard.path, start=start, end=stop), {}, 0
    while at < stop - start:
        header = _header(shard, content[at : at + BLOCK])
        key, _, part = header.name.partition(".")
        parts[part] = content[at + BLOCK : at + BLOCK + header.size]
        if len(parts[part]) < header.size:
            raise DamagedFile(f"{shard} is cut short")
        at += BLOCK + header.size + -header.size % BLOCK
    return key, _sample(shard, parts.pop("json", b"")), parts


def scan_samples(shard: Place) -> Iterator[Sample]:
    """Passes over the media."""
    offsets = read_offsets(shard)[:-1].tolist()
    with shard.open() as stream:
        for offset in offsets:
            stream.seek(offset)
            yield _sample(shard, stream.read(_header(shard, stream.read(BLOCK)).size))


def _header(shard: Place, block: bytes) -> tarfile.TarInfo:
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError as error:
        raise DamagedFile(f"{shard} is damaged ({error})") from None


def _sample(shard: Place, content: bytes) -> Sample:
    try:
        return _decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedFile(f"{shard} is damaged, or was not written by data-pipeline ({error})") from None
