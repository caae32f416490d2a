"""Joins encoded samples into the tensors of one batch."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from data_pipeline.multimodal.encoder import IGNORED, EncodedSample
from data_pipeline.multimodal.processors import EncoderSpec, Vision


def aligned(lengths: Any, multiple: int) -> Any:
    return -(-lengths // multiple) * multiple


def collate(rows: Sequence[Sequence[EncodedSample]], spec: EncoderSpec, width: int, align: int = 1) -> dict[str, Any]:
    """Each sample starts at a multiple of `align`. What is left of a row is a sequence of its own, without labels."""
    ids, labels = np.full((len(rows), width), spec.pad), np.full((len(rows), width), IGNORED)
    real, ends = np.zeros((len(rows), width), np.int64), [0]
    for number, row in enumerate(rows):
        for sample in row:
            start, length = ends[-1] - number * width, len(sample.input_ids)
            span = number, slice(start, start + length)
            ids[span], labels[span], real[span] = sample.input_ids, sample.labels, 1
            ends.append(ends[-1] + aligned(length, align))
        if ends[-1] < (number + 1) * width:
            ends.append((number + 1) * width)
    lengths = np.diff(ends)
    # No sample's first token has a label, so shifting carries none from one sample into another.
    shifted = np.pad(labels[:, 1:], ((0, 0), (0, 1)), constant_values=IGNORED)
    arrays = {
        "input_ids": ids,
        "labels": labels,
        "shift_labels": shifted,
        "loss_mask": (shifted != IGNORED).astype(np.float32),
        "position_ids": (np.arange(ids.size) - np.repeat(ends[:-1], lengths)).reshape(ids.shape),
        "padding_mask": real == 0,
        "cu_seqlens": np.array(ends, np.int32),
    }
    batch: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
    batch["max_seqlen"] = int(lengths.max())
    samples = [sample for row in rows for sample in row]
    if images := [tiles for sample in samples for tiles in sample.tiles]:
        batch["pixel_values"] = normalized(images, spec.vision)
        batch["num_tiles"] = torch.tensor([len(tiles) for tiles in images], dtype=torch.int32)
    if features := [window for sample in samples for window in sample.features]:
        batch["input_features"] = torch.from_numpy(np.stack(features))
        batch["audio_lengths"] = torch.tensor([length for sample in samples for length in sample.audio_lengths])
    return batch


def normalized(images: Sequence[np.ndarray], vision: Vision) -> torch.Tensor:
    """float32 (tiles, 3, side, side), from each image's uint8 (tiles, side, side, 3)."""
    side = vision.tiling.side
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (vision.mean, vision.std))
    # NumPy asks for huge pages, which are far quicker to fill for the first time.
    pixels = torch.from_numpy(np.empty((sum(map(len, images)), 3, side, side), np.float32))
    for target, tile in zip(pixels, chain.from_iterable(images), strict=True):  # One tile stays in the cache.
        target.copy_(torch.from_numpy(tile).permute(2, 0, 1)).sub_(mean).div_(std)
    return pixels


def model_inputs(batch: dict[str, Any], model_type: str) -> dict[str, Any]:
    """The arguments of a `transformers` vision-language model whose config has this `model_type`.

    Given neither a mask nor a cache, it keeps the samples of a pack apart by their positions.
    """
    inputs = {name: batch[name] for name in ("input_ids", "labels", "position_ids", "pixel_values") if name in batch}
    if "pixel_values" in inputs and model_type in ("idefics3", "smolvlm"):
        inputs["pixel_values"] = inputs["pixel_values"][None]
    # The mean of no losses would be NaN.
    return inputs | {"use_cache": False} | ({} if batch["loss_mask"].any() else {"num_items_in_batch": 1})
