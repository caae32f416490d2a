"""A PyTorch loader that deals a dataset's items to the ranks, and resumes from any position on any number of them.

The ranks together read the items in order, so one number says how far a run is.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from data_pipeline.errors import UserError


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size as given; else the process group's; else those that torchrun sets; else one rank."""
    if rank is None and world_size is None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UserError(f"rank={rank}, world_size={world_size}: give both or neither, with 0 <= rank < world_size")
    return rank, world_size


@dataclass
class RankBatches:
    """One rank's batches of item numbers. Of each step's items, every rank takes its consecutive share.

    All ranks make the same number of steps. In a last, short step, a rank's share may be empty.
    """

    size: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    start: int = 0
    """The items that all ranks together have had already."""

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UserError(f"batch_size={self.batch_size}: it must be at least 1")

    @property
    def step(self) -> int:
        return self.batch_size * self.world_size

    def __len__(self) -> int:
        return len(self._firsts())

    def __iter__(self) -> Iterator[range]:
        for first in self._firsts():
            start, stop = self.rank * self.batch_size, (self.rank + 1) * self.batch_size
            if (held := self.size - first) < self.step:
                start, stop = (math.ceil(held * rank / self.world_size) for rank in (self.rank, self.rank + 1))
            yield range(first + start, first + stop)

    def _firsts(self) -> range:
        return range(self.start, self.size - (self.step - 1 if self.drop_last else 0), self.step)


@dataclass(frozen=True)
class _Batches(Dataset):
    fetch: Callable[[range], Any]

    def __getitem__(self, items: range) -> Any:
        return self.fetch(items)


def unchanged(batch: Any) -> Any:
    return batch


class Loader(DataLoader):
    """Yields `fetch(items)` for each of `batches`. A saved state fits only a loader of the same `identity`.

    A pass starts at the loaded position, until one has run to its end. Later ones start at 0.
    """

    def __init__(self, fetch: Callable[[range], Any], batches: RankBatches, identity: str, **options: Any) -> None:
        # With a generator of its own, starting a pass leaves the model's random numbers as they were.
        options = {"collate_fn": unchanged, "generator": torch.Generator(), **options}
        super().__init__(_Batches(fetch), batch_size=None, sampler=batches, in_order=True, **options)
        self._fetch, self._batches, self._identity = fetch, batches, identity
        self.position = batches.start
        """The items that all ranks together have been handed. What workers have read ahead does not count."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.position = self._batches.start
        # PyTorch's own iterator costs half as much as a small batch, so it is left out where it has nothing to do.
        plain = not (self.num_workers or self.pin_memory) and self.collate_fn is unchanged
        step, size = self._batches.step, self._batches.size
        for batch in map(self._fetch, self._batches) if plain else super().__iter__():
            self.position = min(self.position + step, size)
            yield batch
        self._batches.start = 0

    def state_dict(self) -> dict[str, Any]:
        """The state to resume from, which is the same on every rank."""
        return {"position": self.position, "dataset": self._identity}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("dataset", self._identity) != self._identity:
            raise UserError(
                "The saved position belongs to another order of samples: the data, weights, split, number of samples, "
                "sequence length or seed differ. To go on from it all the same, load only its 'position'."
            )
        position = state.get("position")
        if not isinstance(position, Integral) or not 0 <= int(position) <= self._batches.size:
            raise UserError(f"The saved position is {position!r}, and the dataset has {self._batches.size:,} samples")
        self.position = self._batches.start = int(position)
