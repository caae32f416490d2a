"""Random access to the samples of a published Energon folder."""

import os
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.multimodal import energon
from data_pipeline.multimodal.encoder import SampleEncoder
from data_pipeline.multimodal.lengths import measure_shard
from data_pipeline.multimodal.processors import EncoderSpec
from data_pipeline.multimodal.samples import Sample
from data_pipeline.multimodal.shards import read_offsets, read_sample
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_table


class MediaShards:
    """One split. Item i is a key, a `Sample`, and its other parts as bytes."""

    def __init__(self, folder: str | os.PathLike[str], split: str = "train") -> None:
        self._url, self._split = os.fspath(folder), split
        self._all = energon.list_shards(self._folder)
        self.shards = [shard for shard in self._all if shard.split == split]
        if not self.shards:
            raise UserError(f"{folder} has no samples in '{split}'; its source's `split` says what goes there")
        self._starts = [0, *accumulate(shard.samples for shard in self.shards)]
        self._offsets: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[str, Sample, dict[str, bytes]]:
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        shard, at = self._folder / self.shards[number].name, index - self._starts[number]
        if number not in self._offsets:
            self._offsets[number] = read_offsets(shard)
        return read_sample(shard, *self._offsets[number][at : at + 2].tolist())

    @cached_property
    def spec(self) -> EncoderSpec | None:
        """The description of the source's `model.processor`, if it had one."""
        return load_manifest(self._folder / energon.ENCODER, EncoderSpec)

    def lengths(self, encoder: SampleEncoder) -> pa.Table:
        """The stored lengths, if they are for this very encoder. Otherwise every sample's text is tokenized now."""
        if encoder.spec != self.spec:
            return pa.concat_tables(measure_shard(self._folder / shard.name, encoder.measure) for shard in self.shards)
        in_split = np.repeat(
            [shard.split == self._split for shard in self._all], [shard.samples for shard in self._all]
        )
        return read_table(self._folder / energon.LENGTHS).filter(in_split)

    @property
    def _folder(self) -> Place:
        """Opened anew, because a client of an object store does not survive the fork of a loader's worker."""
        return open_output(self._url)
