"""One split's GPT samples, from one dataset or from a blend of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_pipeline.formats.ragged import offsets_of
from data_pipeline.training.batched import BatchedDataset, Items
from data_pipeline.training.indexed import Span
from data_pipeline.training.items import FILLER, items_of
from data_pipeline.training.loops import counted
from data_pipeline.training.members import Member
from data_pipeline.training.options import Options


@dataclass(frozen=True)
class ItemWindows:
    """What a batch of items is made of."""

    tokens: np.ndarray
    """A row of `sequence_length` + 1 for each item. -1 fills the end of a partial validation sample."""
    members: np.ndarray
    """Each item's member. All its sequences come from that one."""
    sequences: np.ndarray
    offsets: np.ndarray
    """Item i has tokens of `sequences[offsets[i]:offsets[i + 1]]`."""


@dataclass(frozen=True, eq=False, repr=False)
class GPTDataset(BatchedDataset):
    split: str
    members: Sequence[Member]
    options: Options
    identity: str
    """Equal for datasets that cut the same places of their files in the same order, wherever the files are."""
    turns: tuple[np.ndarray, ...] | None = None
    """For each item of a blend, its member and its number there."""

    def __len__(self) -> int:
        return len(self.turns[0] if self.turns else self.members[0])

    def __repr__(self) -> str:
        return f"<GPTDataset {self.split}: {len(self):,} samples of {self.options.sequence_length:,} tokens>"

    def mix(self) -> list[dict[str, Any]]:
        """For each `dataset_id`: its name, and the samples, tokens and epochs that this set takes of it."""
        counts = counted(self.turns[0], len(self.members)) if self.turns else [len(self)]
        rows = []
        for member, count in zip(self.members, counts, strict=True):
            tokens = count * self.options.sequence_length
            epochs = tokens / max(member.part.tokens, 1)
            rows.append({"name": member.part.name, "samples": count, "tokens": tokens, "epochs": epochs})
        return rows

    def batch(self, items: Items, *, cu_seqlens: bool = False) -> dict[str, Any]:
        import torch

        windows, members, _ = self._gather(items if len(items) else [0])
        batch = items_of(windows, self.options, cu_seqlens=cu_seqlens)
        if not len(items):
            batch["loss_mask"][:] = 0
        if self.turns:
            batch["dataset_id"] = torch.from_numpy(np.array(members, np.int16))
        return batch

    def windows(self, items: Items) -> ItemWindows:
        """The tokens of some items and the sequences that they come from, without PyTorch."""
        tokens, members, touched = self._gather(items)
        sequences = np.array([sequence for of_item in touched for sequence in of_item], np.int64)
        offsets = offsets_of(np.array([len(of_item) for of_item in touched], np.int64))
        return ItemWindows(tokens.astype(np.int64), np.array(members, np.int64), sequences, offsets)

    def _gather(self, items: Items) -> tuple[np.ndarray, list[int], list[list[int]]]:
        members, touched = [], []
        spans: dict[int, list[Span]] = defaultdict(list)
        for item in items:
            member, number = (self.turns[0].item(item), self.turns[1].item(item)) if self.turns else (0, item)
            sequences, member_spans = self.members[member].locate(number, self.options)
            members.append(member)
            touched.append(sequences)
            spans[member] += member_spans
        read = {
            member: iter(self.members[member].part.data.read(member_spans)) for member, member_spans in spans.items()
        }
        pieces, window = [], self.options.window
        for member, sequences in zip(members, touched, strict=True):
            row = [next(read[member]) for _ in sequences]
            if missing := window - sum(map(len, row)):
                row.append(np.full(missing, FILLER))
            pieces += row
        return np.concatenate(pieces or [np.empty(0, np.int64)]).reshape(-1, window), members, touched
