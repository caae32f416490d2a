"""One dataset's part in a split: its sequences laid end to end as a stream, and the order of the samples cut from it.

Sample k starts at token `k * sequence_length` of the stream.
"""

from dataclasses import dataclass

import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.training.cache import Arrays, cached
from data_pipeline.training.indexed import IndexedDataset, Span
from data_pipeline.training.loops import shuffle
from data_pipeline.training.options import Options

VERSION = 1
# Megatron shuffles a last epoch apart from the others if less than this share of it is needed.
SEPARATE_BELOW = 0.8


@dataclass(frozen=True)
class SplitPart:
    """The sequences of a dataset that belong to one split."""

    data: IndexedDataset
    sequences: range
    split: str
    name: str
    """The source's, or else the prefix."""

    @property
    def tokens(self) -> int:
        if not self.sequences:
            return 0
        index, first, last = self.data.index, self.sequences[0], self.sequences[-1]
        return (index.starts.item(last) - index.starts.item(first)) // index.dtype.itemsize + index.lengths.item(last)

    @property
    def identity(self) -> str:
        return fingerprint(VERSION, self.data.identity, self.sequences.start, self.sequences.stop)

    def epochs_for(self, samples: int | None, options: Options) -> int:
        if not samples:
            return 1
        if not self.tokens:
            raise UserError(
                f"The {self.split} split of {self.data.prefix} has no tokens: it gets {len(self.sequences)} of "
                f"{len(self.data):,} sequences. Give it a larger share in `split`, or a share of 0."
            )
        return -(-(samples * options.sequence_length + options.extra) // self.tokens)

    def repeated(self, epochs: int) -> np.ndarray:
        """Each sequence's length and number in one int64, so that the lengths need no looking up after a shuffle."""
        pairs = np.empty((epochs, len(self.sequences), 2), "<u4")
        pairs[..., 0] = np.arange(self.sequences.start, self.sequences.stop, dtype=np.uint32)
        pairs[..., 1] = self.data.index.lengths[self.sequences.start : self.sequences.stop]
        return pairs.reshape(-1).view("<i8")


def laid_out(stream: np.ndarray) -> Arrays:
    """The sequences of `SplitPart.repeated`, and where each ends. Uses up `stream`."""
    order = stream.astype(np.uint32)
    stream >>= 32
    return order, np.cumsum(stream, out=stream)


@dataclass(frozen=True, eq=False)
class Member:
    part: SplitPart
    identity: str
    order: np.ndarray
    """The stream's sequences."""
    ends: np.ndarray
    """Where each ends in the stream."""
    samples: np.ndarray
    """Item i is sample `samples[i]`."""

    def __len__(self) -> int:
        return len(self.samples)

    def locate(self, item: int, options: Options) -> tuple[list[int], list[Span]]:
        """The sequences that an item has tokens of, and where those tokens are."""
        ends, index = self.ends, self.part.data.index
        size, at = index.dtype.itemsize, self.samples.item(item) * options.sequence_length
        stop, position = min(at + options.window, ends.item(-1)), int(ends.searchsorted(at, "right"))
        sequences, spans, begin = [], [], ends.item(position - 1) if position else 0
        while at < stop:
            end = ends.item(position)
            if end > at:
                sequence = self.order.item(position)
                shift = index.starts.item(sequence) // size - begin
                sequences.append(sequence)
                spans.append((shift + at, shift + min(end, stop)))
            at = begin = end
            position += 1
        return sequences, spans


def numbered(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint32 if count < 2**32 else np.int64)


def shuffled_member(part: SplitPart, samples: int | None, options: Options) -> Member:
    """In Megatron's order, with as many whole epochs as `samples` needs."""
    epochs = part.epochs_for(samples, options)
    count, rest = divmod(max(epochs * part.tokens - options.extra, 0), options.sequence_length)
    count += bool(rest and part.split == "valid" and not options.drop_last_partial_validation_sequence)
    before, per_epoch = ((n * part.tokens - options.extra) // options.sequence_length for n in (epochs - 1, 1))
    separate = epochs > 1 and (samples or 0) - before < int(SEPARATE_BELOW * per_epoch)

    def make() -> Arrays:
        chance, stream, items = np.random.RandomState(options.seed), part.repeated(epochs), numbered(count)
        for array, cut in ((stream, (epochs - 1) * len(part.sequences)), (items, before)):
            for stretch in (array[:cut], array[cut:]) if separate else (array,):
                shuffle(chance, stretch)
        return *laid_out(stream), items

    identity = fingerprint(part.identity, options.order, epochs, separate, count)
    return Member(part, identity, *cached(options.cache, identity, 3, make))
