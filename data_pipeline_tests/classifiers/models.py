"""fastText model files with random weights, written without the trainer."""

import struct
from collections import Counter

import numpy as np

from data_pipeline_tests import tiny

LABELS = ("__label__hq", "__label__cc")
LOSSES = {"hs": 1, "ns": 2, "softmax": 3, "ova": 4}
KINDS = {"cbow": 1, "skipgram": 2, "supervised": 3}


def save_fasttext(
    file,
    seed=0,
    *,
    labels=LABELS,
    words=None,
    dimension=10,
    ngrams=2,
    buckets=1009,
    subwords=(0, 0),
    loss="softmax",
    kind="supervised",
    version=12,
    spread=10.0,
):
    """By default it knows the common words of `tiny.texts`, whose probabilities spread over most of 0 to 1.

    `spread` is the standard deviation of the logit that one word or n-gram gives a label.
    """
    if words is None:
        words = ["</s>", *(word for word, _ in Counter(" ".join(tiny.texts(200)).split()).most_common(500))]
    chance, entries = np.random.default_rng(seed), len(words) + len(labels)
    with open(file, "wb") as stream:
        settings = dimension, 5, 5, 1, 5, ngrams, LOSSES[loss], KINDS[kind], buckets, *subwords, 100, 1e-4
        stream.write(struct.pack("<2i12id", 793712314, version, *settings))
        stream.write(struct.pack("<3i2q", entries, len(words), len(labels), entries * entries, -1))
        for is_label, texts in enumerate((words, labels)):
            for rank, text in enumerate(texts):
                stream.write(text.encode() + struct.pack("<xq?", len(texts) - rank, is_label))
        for rows, scale in ((len(words) + buckets, 1), (len(labels), spread / dimension**0.5)):
            stream.write(struct.pack("<?2q", False, rows, dimension))
            for done in range(0, rows, 100_000):
                uniform = chance.random((min(100_000, rows - done), dimension), np.float32)
                stream.write((uniform - 0.5) * np.float32(scale * 12**0.5))
    return file
