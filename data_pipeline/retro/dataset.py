"""GPT samples with the neighbours of each of their chunks. Needs neither FAISS nor the encoder."""

import os
from typing import Any

import numpy as np

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.retro.chunks import MISSING, Database
from data_pipeline.retro.published import NEIGHBORS_MANIFEST, Neighbors
from data_pipeline.retro.samples import open_samples
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.tables import read_arrays
from data_pipeline.training.batched import BatchedDataset, Items
from data_pipeline.training.cache import Folder


class RetroDataset(BatchedDataset):
    """One split of an output folder.

    An item is the GPT item, plus `neighbor_tokens` and `neighbor_mask` of shape (chunks, `neighbors`,
    `retrieved_chunks` * chunk length). `options` are those of `open_gpt_datasets`. `sequence_length` and `seed` may
    be given, to make sure that the neighbours were sought for them.
    """

    def __init__(
        self,
        output: Folder,
        split: str = "train",
        *,
        neighbors: int | None = None,
        retrieved_chunks: int = 2,
        **options: Any,
    ) -> None:
        root = open_output(os.fspath(output))
        if not (stored := load_manifest(root / NEIGHBORS_MANIFEST, Neighbors)):
            raise UserError(f"{root} has no neighbours. Add a `retro` section to the settings, and run the pipeline.")
        for name in ("sequence_length", "seed"):
            sought = getattr(stored.samples, name)
            if (given := options.pop(name, sought)) != sought:
                raise UserError(
                    f"{name}={given}: the neighbours were sought for {sought}. Set retro.{name}, and run the pipeline."
                )
        if fixed := {"samples", "phases"} & options.keys():
            raise UserError(f"{min(fixed)} cannot be given: the `retro` section decides which samples have neighbours")
        if split not in stored.splits:
            raise UserError(f"split={split!r}: there are neighbours for {', '.join(map(repr, stored.splits))}")
        if neighbors is not None and not 1 <= neighbors <= stored.neighbors:
            raise UserError(f"neighbors={neighbors}: expected 1 to {stored.neighbors}, which is retro.neighbors")
        if retrieved_chunks < 1:
            raise UserError(f"retrieved_chunks={retrieved_chunks}: it must be at least 1")
        self.gpt = open_samples(root, stored.samples, **options)[split]
        """This dataset's samples without their neighbours."""
        if self.gpt.identity != stored.splits[split].identity:
            raise UserError("These options give other samples than those that the neighbours were sought for.")
        self.split, self.identity = split, fingerprint(stored.fingerprint, split)
        self._output, self._stored = str(root), stored
        self._database = Database(root, stored.shelves, self.gpt.options.cache)
        self._neighbors, self._length = neighbors or stored.neighbors, retrieved_chunks * stored.chunk_length
        self._chunks = stored.samples.sequence_length // stored.chunk_length
        self._last: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.gpt)

    def batch(self, items: Items, *, cu_seqlens: bool = False) -> dict[str, Any]:
        import torch

        batch = self.gpt.batch(items, cu_seqlens=cu_seqlens)
        ids = self._ids(items if len(items) else [0])
        tokens, mask = self._database.tokens(ids, self._length, self.gpt.options.eod)
        return batch | {"neighbor_tokens": torch.from_numpy(tokens), "neighbor_mask": torch.from_numpy(mask)}

    def origins(self, item: int) -> list[list[tuple[str, int, int]]]:
        """For each chunk of an item, the source, document and token offset of each neighbour that was found."""
        origins = []
        for ids in self._ids([item])[0]:
            places = zip(*(part.tolist() for part in self._database.locate(ids[ids != MISSING])), strict=True)
            origins.append([(self._stored.shelves[shelf].source, document, at) for shelf, document, at in places])
        return origins

    def _ids(self, items: Items) -> np.ndarray:
        places = (divmod(range(len(self))[item], self._stored.block_items) for item in items)
        return np.stack([self._block(block)[row, :, : self._neighbors] for block, row in places])

    def _block(self, number: int) -> np.ndarray:
        """Items are mostly read in order, so the last file is kept."""
        last, stored = self._last, self._stored
        if not last or last[0] != number:
            name = stored.file_name(self.split, number * stored.block_items)
            try:
                # Opened anew, because a connection does not survive a fork.
                (ids,) = read_arrays(open_output(self._output) / stored.folder / name, "id")
            except DamagedFile as error:
                raise DamagedFile(f"{error}. Once it is deleted, `data-pipeline run` makes it again.") from error
            last = self._last = number, ids.reshape(-1, self._chunks, stored.neighbors)
        return last[1]
