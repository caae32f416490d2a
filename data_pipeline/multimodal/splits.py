"""Which of train, val and test a sample belongs to."""

import posixpath
import re
from bisect import bisect_right
from itertools import accumulate

import xxhash

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.multimodal.samples import MediaRecord

SPLITS = ("train", "val", "test")
_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}


def split_of(source: MediaSource, file: str, record: MediaRecord, content: bytes) -> str:
    """`content` is the sample's first media file, so that all that is said of one picture stays on one side."""
    if source.split == "folders":
        folder = posixpath.dirname(record.media[0].name) if record.media else ""
        return split_named_in(file) or split_named_in(folder) or "train"
    edges = list(accumulate(source.split))
    return SPLITS[bisect_right(edges, (xxhash.xxh3_64_intdigest(content) >> 12) / 2**52 * edges[-1])]


def split_named_in(path: str) -> str | None:
    """By the first word of the path that names one, as in `validation/metadata.csv` or `coco-test-003.tar`."""
    return next((_WORDS[word] for word in re.findall("[a-z]+", path.lower()) if word in _WORDS), None)
