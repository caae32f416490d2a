"""Turns a sample into what a model takes: ids, labels, tiles and Whisper's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from data_pipeline.config.multimodal import MediaModel
from data_pipeline.multimodal.chat import Chat
from data_pipeline.multimodal.lengths import WINDOW_SAMPLES, Fit, Length, audio_tokens
from data_pipeline.multimodal.processors import EncoderSpec, describe_processor
from data_pipeline.multimodal.samples import AUDIO, SAMPLE_RATE, Sample
from data_pipeline.multimodal.tiling import Grid

IGNORED = -100


@dataclass(frozen=True)
class Layout:
    """All that can be known of a sample without its media."""

    input_ids: np.ndarray
    labels: np.ndarray
    """The ids of the assistant's turns where they stand, and `IGNORED` elsewhere."""
    grids: list[Grid]
    fit: Fit


@dataclass(frozen=True)
class EncodedSample:
    input_ids: np.ndarray
    labels: np.ndarray
    tiles: list[np.ndarray]
    """For each image, uint8 (tiles, side, side, 3)."""
    features: list[np.ndarray]
    """For each 30 seconds of each recording, float32 (mel bins, 3000)."""
    audio_lengths: list[int]
    """For each of those, its placeholders: how many of the encoder's 1,500 positions to keep."""


class SampleEncoder:
    def __init__(self, spec: EncoderSpec) -> None:
        self.spec, self._chat = spec, Chat(spec)
        self.tokenizer, self.vocab_size = self._chat.tokenizer, self._chat.vocab_size
        self.image_token_id = self.tokenizer.token_to_id(spec.vision.token)
        self.audio_token_id = self.tokenizer.token_to_id(AUDIO)

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleEncoder, (self.spec,)

    def lay_out(self, sample: Sample) -> Layout:
        """A sample that is too long gets fewer tiles, and then loses the end of its text."""
        most = self.spec.sequence_length
        for attempt, grids in enumerate(self.spec.vision.tiling.ever_coarser(sample.image_sizes)):
            ids, learned = self._chat.tokenize(sample.conversations, grids)
            repeats = np.where(ids == self.image_token_id, self.spec.vision.tokens_per_tile, 1)
            repeats[ids == self.audio_token_id] = [audio_tokens(samples) for samples in sample.audio_samples]
            ids, labels = np.repeat(ids, repeats), np.repeat(np.where(learned, ids, IGNORED), repeats)
            if len(ids) <= most:
                return Layout(ids, labels, grids, Fit.FEWER_TILES if attempt else Fit.WHOLE)
        loses_media = self.image_token_id in ids[most:] or self.audio_token_id in ids[most:]
        if loses_media or (labels[:most] == IGNORED).all():
            return Layout(ids, labels, grids, Fit.TOO_LONG)
        return Layout(ids[:most], labels[:most], grids, Fit.CUT)

    def measure(self, samples: Sequence[Sample]) -> list[Length]:
        """What `lay_out` makes of each. One that fits as it is needs only its tokens counted."""
        vision, lengths = self.spec.vision, []
        grids = [[vision.tiling.grid_for(*size) for size in sample.image_sizes] for sample in samples]
        counts = self._chat.count(
            [(sample.conversations, images) for sample, images in zip(samples, grids, strict=True)]
        )
        for sample, images, count in zip(samples, grids, counts, strict=True):
            tiles = sum(map(vision.tiling.count, images))
            for_audio = sum(audio_tokens(length) - 1 for length in sample.audio_samples)
            more = tiles * (vision.tokens_per_tile - 1) + for_audio
            if count is not None and count + more <= self.spec.sequence_length:
                lengths.append(Length(count + more, tiles, Fit.WHOLE))
            else:
                layout = self.lay_out(sample)
                lengths.append(Length(len(layout.input_ids), sum(map(vision.tiling.count, layout.grids)), layout.fit))
        return lengths

    def encode(self, sample: Sample, parts: dict[str, bytes]) -> EncodedSample:
        layout, tiles, features, lengths = self.lay_out(sample), [], [], []
        for part, grid in zip(sample.images, layout.grids, strict=True):
            # Each kind's decoders load at first use, so that measuring needs neither them nor PyTorch.
            from data_pipeline.multimodal.tiles import cut_tiles

            tiles.append(cut_tiles(parts[part], grid, self.spec.vision.tiling))
        for part, samples in zip(sample.audios, sample.audio_samples, strict=True):
            from data_pipeline.multimodal.audio import decode_audio

            windows = np.split(decode_audio(parts[part], samples), range(WINDOW_SAMPLES, samples, WINDOW_SAMPLES))
            features += list(self._whisper(windows, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features)
            lengths += [audio_tokens(len(window)) for window in windows]
        return EncodedSample(layout.input_ids, layout.labels, tiles, features, lengths)

    @cached_property
    def _whisper(self) -> Any:
        from transformers import WhisperFeatureExtractor

        return WhisperFeatureExtractor(feature_size=self.spec.mel_bins)


def load_encoder(processor: str, **settings: Any) -> SampleEncoder:
    """`processor` is a hub name or a folder, and `settings` are those of a source's `model`."""
    return SampleEncoder(describe_processor(MediaModel(processor=str(processor), **settings), processor))
