"""How long a sample is for a model, known from its JSON alone."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from data_pipeline.config.multimodal import MediaModel
from data_pipeline.multimodal.samples import SAMPLE_RATE, Sample
from data_pipeline.multimodal.shards import scan_samples
from data_pipeline.multimodal.tiling import Tiling
from data_pipeline.store.place import Place

LENGTHS = pa.schema([("tokens", pa.int32()), ("tiles", pa.int32()), ("fit", pa.uint8())])
WINDOW_SAMPLES = 30 * SAMPLE_RATE
"""What Whisper takes at once."""
TOKENS_PER_TILE = 256
_SAMPLES_PER_TOKEN = 320  # A frame every 160 samples, and a convolution of stride 2.
_BYTES_PER_TOKEN, _TOKENS_PER_TURN = 4, 5
_SAMPLES_AT_ONCE = 1000


class Fit(IntEnum):
    WHOLE = 0
    FEWER_TILES = 1
    CUT = 2
    """At one tile an image it is still too long, and loses the end of its text."""
    TOO_LONG = 3
    """Cutting would lose media, or leave nothing to learn."""


class Length(NamedTuple):
    tokens: int
    tiles: int
    fit: Fit


Measure = Callable[[Sequence[Sample]], list[Length]]


def audio_tokens(samples: int) -> int:
    """The positions of Whisper's encoder that hear sound. A window is a whole number of them."""
    return -(-samples // _SAMPLES_PER_TOKEN)


def tiling_of(model: MediaModel) -> Tiling:
    """Where no processor says otherwise."""
    usual = Tiling()
    return Tiling(model.tile_size or usual.side, model.max_tiles or usual.most, model.thumbnail, model.grid)


def estimate(model: MediaModel, samples: Sequence[Sample]) -> list[Length]:
    """Estimates lengths without a tokenizer: media count exactly, and text by its bytes."""
    return [_estimated(model, sample) for sample in samples]


def _estimated(model: MediaModel, sample: Sample) -> Length:
    tiling, most = tiling_of(model), model.sequence_length
    turns = [len(turn.value.encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_TURN for turn in sample.conversations]
    for attempt, grids in enumerate(tiling.ever_coarser(sample.image_sizes)):
        tiles = sum(map(tiling.count, grids))
        media = tiles * (model.tokens_per_tile or TOKENS_PER_TILE) + sum(map(audio_tokens, sample.audio_samples))
        if media + sum(turns) <= most:
            return Length(media + sum(turns), tiles, Fit.FEWER_TILES if attempt else Fit.WHOLE)
    return Length(most, tiles, Fit.CUT) if media + turns[0] < most else Length(media + sum(turns), tiles, Fit.TOO_LONG)


def measure_shard(shard: Place, measure: Measure) -> pa.Table:
    samples, lengths = scan_samples(shard), []
    while some := list(islice(samples, _SAMPLES_AT_ONCE)):
        lengths += measure(some)
    return pa.table([list(column) for column in zip(*lengths, strict=True)], schema=LENGTHS)
