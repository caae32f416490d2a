"""What a dataset that gathers whole batches gets from that: single items, and a loader."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from data_pipeline.training.loader import Loader

Items = Sequence[int] | np.ndarray


class BatchedDataset(ABC):
    """A map-style dataset for PyTorch. `loader` is much faster than a plain `DataLoader` over it."""

    split: str
    identity: str
    """A loader's saved state fits only a dataset with the same one."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, items: Items, *, cu_seqlens: bool = False) -> dict[str, Any]:
        """These items, stacked as tensors. With no items, it holds item 0 without any loss."""

    def __getitem__(self, item: int | None) -> dict[str, Any]:
        """None gives item 0 without any loss, for filling a batch."""
        return {key: value[0] for key, value in self.batch([] if item is None else [item]).items()}

    def loader(
        self,
        batch_size: int,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool | None = None,
        cu_seqlens: bool = False,
        **options: Any,
    ) -> "Loader":
        """Batches for one rank. `options` are those of PyTorch's `DataLoader`.

        By default, a last, short step is dropped only from a training set on several ranks.
        """
        from data_pipeline.training.loader import Loader, RankBatches, ranks

        rank, world_size = ranks(rank, world_size)
        if drop_last is None:
            drop_last = self.split == "train" and world_size > 1
        batches = RankBatches(len(self), batch_size, rank, world_size, drop_last)
        return Loader(partial(self.batch, cu_seqlens=cu_seqlens), batches, self.identity, **options)
