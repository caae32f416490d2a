"""What a fastText model file holds and where, found without reading its weights.

fastText checks next to nothing: given a file that is cut short, it predicts from zeros or never returns.

    header | words, then labels: each `text NUL count:int64 kind:int8` | kept buckets | input matrix | output matrix
"""

import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from data_pipeline.errors import UserError

PREFIX = "__label__"
AFTER_WORD = 10
"""The bytes between one entry's text and the next one's."""
_HEADER = struct.Struct("<2i12id3i2q")
DICTIONARY = _HEADER.size
"""Where the first entry starts."""
_MAGIC, _NEWEST = struct.pack("<i", 793712314), 12
_LOSSES, _SOFTMAX, _SUPERVISED = range(1, 5), 3, 3
_CENTROIDS = 256


@dataclass(frozen=True)
class Layout:
    labels: list[str]
    words: int
    buckets: int
    """The input matrix has a row for each word, and then these, which word n-grams share by hash."""
    dimension: int
    longest_ngram: int
    is_plain: bool
    """It has a softmax, no subwords and no quantization, as by fastText's defaults for a classifier."""
    input_at: int
    output_at: int
    """Where the numbers of a plain model's matrices start."""


def read_layout(file: Path, name: str) -> Layout:
    try:
        with file.open("rb") as stream:
            start = stream.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise UserError(f"{name} is a Git LFS pointer, not the model itself. Fetch that with `git lfs pull`.")
            if not start.startswith(_MAGIC):
                raise UserError(f"{name} is not a fastText model, which is a .bin or .ftz file that fastText saved.")
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _layout(_Reader(data), name)
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror}.") from None
    except EOFError:
        raise UserError(f"{name} is cut short, at {file.stat().st_size:,} bytes. Copy or download it again.") from None
    except ValueError:
        raise UserError(f"{name} is damaged: its parts do not fit its header. Copy or download it again.") from None


class _Reader:
    """Raises EOFError where the file ends too soon, and ValueError where it contradicts itself."""

    def __init__(self, data: mmap.mmap):
        self.data, self.at = data, 0

    def skip(self, size: int) -> int:
        _require(size >= 0)
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise EOFError
        return start

    def numbers(self, form: str) -> tuple:
        return struct.unpack_from(form, self.data, self.skip(struct.calcsize(form)))

    def entries(self, count: int, kind: int) -> int:
        """Skips them, many to a match, since there may be millions. Returns where they start."""
        start, many = self.at, 1000
        for step in [many] * (count // many) + [count % many]:
            if not (match := re.compile(rb"(?s)(?:[^\0]*\0.{9}){%d}" % step).match(self.data, self.at)):
                raise EOFError
            self.at = match.end()
            _require(not step or self.data[self.at - 1] == kind)
        return start

    def matrix(self, rows: int, columns: int, is_quantized: bool) -> int:
        """Skips it, and returns where its numbers start."""
        has_norms = is_quantized and self.numbers("?")[0]
        _require(self.numbers("<2q") == (rows, columns))
        if not is_quantized:
            return self.skip(4 * rows * columns)
        start = self.skip(*self.numbers("<i"))
        self.skip(4 * _CENTROIDS * self.numbers("<4i")[0])
        if has_norms:
            self.skip(rows)
            self.skip(4 * _CENTROIDS * self.numbers("<4i")[0])
        return start


def _layout(reader: _Reader, name: str) -> Layout:
    header = reader.numbers(_HEADER.format)
    version, dimension = header[1:3]
    longest_ngram, loss, kind, buckets, _, longest_subword = header[7:13]
    entries, words, labels, _, kept_buckets = header[15:]
    if version > _NEWEST:
        raise UserError(f"{name} has version {version} of fastText's format, and the newest known is {_NEWEST}.")
    _require(0 < kind <= _SUPERVISED and loss in _LOSSES)
    if kind != _SUPERVISED:
        raise UserError(f"{name} holds word vectors, not a classifier, which `fasttext supervised` would make.")
    has_subwords = longest_subword != 0 and version != 11  # Classifiers of version 11 state a length that they ignore.
    _require(dimension > 0 and min(words, labels, buckets) >= 0 and entries == words + labels)
    _require(buckets > 0 or not (has_subwords or longest_ngram > 1))
    reader.entries(words, kind=0)
    names = re.findall(rb"(?s)([^\0]*)\0.{9}", reader.data[reader.entries(labels, kind=1) : reader.at])
    reader.skip(8 * max(kept_buckets, 0))
    (is_quantized,) = reader.numbers("?")
    _require(is_quantized or kept_buckets < 0)
    input_at = reader.matrix(words + (buckets if kept_buckets < 0 else kept_buckets), dimension, is_quantized)
    output_at = reader.matrix(labels, dimension, reader.numbers("?")[0] and is_quantized)
    return Layout(
        labels=[label.decode(errors="replace") for label in names],
        words=words,
        buckets=buckets,
        dimension=dimension,
        longest_ngram=max(longest_ngram, 1),
        is_plain=loss == _SOFTMAX and not has_subwords and not is_quantized,
        input_at=input_at,
        output_at=output_at,
    )


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError
