"""Batches of packs for one rank. Every rank works out the same order from the lengths alone, and decodes its share."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.multimodal.batches import aligned, collate
from data_pipeline.multimodal.dataset import MediaShards
from data_pipeline.multimodal.encoder import IGNORED, SampleEncoder
from data_pipeline.multimodal.lengths import Fit
from data_pipeline.multimodal.packing import shuffled_packs, slack_for
from data_pipeline.progress import counted
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.tokenization.arrays import joined
from data_pipeline.training.loader import Loader, RankBatches, ranks

log = logging.getLogger(__name__)


def media_loader(
    folder: str | os.PathLike[str],
    encoder: SampleEncoder | None = None,
    *,
    split: str = "train",
    batch_size: int = 1,
    pack: bool = True,
    align: int = 1,
    seed: int = 0,
    epochs: int = 1,
    rank: int | None = None,
    world_size: int | None = None,
    drop_last: bool = False,
    **options: Any,
) -> Loader:
    """`folder` is what `current.json` names under `energon`. The encoder defaults to that of the source's `model`.

    `batch_size` counts one rank's rows: packs or, without `pack`, samples. `options` go to PyTorch's `DataLoader`.
    """
    shards = MediaShards(folder, split)
    if not (encoder := encoder or (SampleEncoder(shards.spec) if shards.spec else None)):
        raise UserError(f"{folder} was built without `model.processor`; set that, or pass `load_encoder(...)`")
    room = encoder.spec.sequence_length
    if align < 1 or room % align or epochs < 1:
        raise UserError(f"align={align} must divide the sequence length, {room}, and epochs={epochs} be at least 1")
    table = shards.lengths(encoder)
    usable = np.flatnonzero(table["fit"].to_numpy() != Fit.TOO_LONG)
    if not len(usable):
        raise UserError(f"No sample of {folder} fits {room:,} tokens; raise `sequence_length`")
    if left_out := len(shards) - len(usable):
        log.warning("%s: leaving out %s that cannot be cut to %d tokens", folder, counted(left_out, "sample"), room)
    lengths = aligned(table["tokens"].to_numpy()[usable], align)
    rows = joined([_epoch(usable, lengths, room, pack, np.random.default_rng([seed, n])) for n in range(epochs)])
    names = [shard.name for shard in shards.shards]
    slack = slack_for(lengths, room) if pack else 0  # Named only if there is some, so that earlier states still fit.
    identity = fingerprint(names, msgspec.to_builtins(encoder.spec), pack, align, seed, *([slack] if slack else []))
    batches = RankBatches(len(rows), batch_size, *ranks(rank, world_size), drop_last)
    return Loader(_Fetch(shards, encoder, rows, pack, align), batches, identity, **options)


def _epoch(samples: np.ndarray, lengths: np.ndarray, room: int, pack: bool, random: np.random.Generator) -> Ragged:
    """The samples of each row."""
    if not pack:
        return Ragged(random.permutation(samples), np.arange(len(samples) + 1))
    packs = shuffled_packs(lengths, room, random)
    return Ragged(samples[packs.values], packs.offsets)


@dataclass(frozen=True)
class _Fetch:
    shards: MediaShards
    encoder: SampleEncoder
    rows: Ragged
    pack: bool
    align: int

    def __call__(self, numbers: range) -> dict[str, Any]:
        read = [[self.shards[index] for index in self.rows[number].tolist()] for number in numbers or [0]]
        rows = [[self.encoder.encode(sample, parts) for _, sample, parts in row] for row in read]
        keys = [[key for key, _, _ in row] for row in read]
        if not numbers:  # The last step has nothing left for this rank, which must take part all the same.
            filler = rows[0][0]
            rows, keys = [[replace(filler, labels=np.full_like(filler.labels, IGNORED))]], [[]]
        longest = aligned(max(len(row[0].input_ids) for row in rows), self.align)
        width = self.encoder.spec.sequence_length if self.pack else longest
        return collate(rows, self.encoder.spec, width, self.align) | {"keys": keys}
