"""Clusters a source's documents after those of its priority sources, and names the first of each cluster."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.curation.clusters import first_of_clusters
from data_pipeline.curation.minhash import from_column
from data_pipeline.errors import DamagedFile
from data_pipeline.formats.ragged import offsets_of
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.priority import Priority, repair
from data_pipeline.stages.results import Files
from data_pipeline.store.place import Place
from data_pipeline.store.tables import in_pieces, read_table


class Clusters:
    """Records are numbered through the priority sources, and on through this one."""

    def __init__(
        self,
        build: Build,
        files: Files,
        own: Iterable[np.ndarray],
        priorities: list[Priority],
        threshold: float,
        scratch: Path,
    ) -> None:
        """`own` holds this source's signatures, as `signatures_of` gives them."""
        sources = {each.build.name: each.files for each in priorities} | {build.name: files}
        shards = [
            {"source": name, "file": at.file, "row": at.first_row, "record": at.first_record, "rows": at.shard.rows}
            for name, its_files in sources.items()
            for at in its_files.shards()
        ]
        self._shards = pa.Table.from_pylist(shards)
        self._starts = offsets_of(self._shards["rows"].to_numpy())
        self._own_start = self._starts[-1] - sum(placed.shard.rows for placed in files.shards())
        self._firsts = first_of_clusters(chain(*map(_kept_signatures, priorities), own), threshold, scratch)

    def firsts_for(self, records: np.ndarray) -> pa.Table:
        """For records of this source: the `source`, `record` and `place` of the first of their cluster, else nulls."""
        firsts = self._firsts[self._own_start + records]
        numbers = np.searchsorted(self._starts, firsts, "right") - 1
        shards = self._shards.take(pa.array(numbers, mask=firsts == self._own_start + records))
        within = firsts - self._starts[numbers]
        rows = pc.add(shards["row"], within).cast(pa.string())
        place = pc.binary_join_element_wise(shards["source"], ": ", shards["file"], ", row ", rows, "")
        return pa.table({"source": shards["source"], "record": pc.add(shards["record"], within), "place": place})


def signatures_of(files: Files, folder: Place, kept: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Zeros for the records that are not `kept`, so that no document gives way to one that is dropped."""
    shards = [placed.shard for placed in files.shards()]  # A row group of signatures would be several times as large.
    masks = in_pieces((pa.table({"kept": group}) for group in kept), (shard.rows for shard in shards))
    for shard, mask in zip(shards, masks, strict=True):
        yield from_column(read_table(folder / f"{shard.id}.parquet")["signature"]) * mask["kept"].to_numpy()[:, None]


def _kept_signatures(priority: Priority) -> Iterator[np.ndarray]:
    try:
        yield from signatures_of(priority.files, priority.signatures, priority.kept())
    except DamagedFile:
        repair(priority)
        raise
