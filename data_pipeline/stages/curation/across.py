"""Numbers the records of several sources in one sequence, so that they can be compared with each other."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.formats.ragged import offsets_of
from data_pipeline.stages.text.read import Read


class Numbering:
    def __init__(self, reads: list[Read]) -> None:
        shards = []
        for read in reads:
            for at in read.ensure().shards():
                start = {"source": read.context.name, "file": at.file, "row": at.first_row, "record": at.first_record}
                shards.append(start | {"rows": at.shard.rows})
        self._shards = pa.Table.from_pylist(shards)
        self._firsts = offsets_of(self._shards["rows"].to_numpy())
        self.starts = offsets_of(np.array([read.ensure().records for read in reads])).tolist()
        """The number of each source's first record, and at last the number of all records."""

    def locate(self, numbers: np.ndarray, where: np.ndarray) -> pa.Table:
        """The `source`, its `record` and that record's `place`, for the numbers `where` says. The rest are null."""
        at = np.searchsorted(self._firsts, numbers, "right") - 1
        shards, within = self._shards.take(pa.array(at, mask=~where)), numbers - self._firsts[at]
        rows = pc.add(shards["row"], within).cast(pa.string())
        place = pc.binary_join_element_wise(shards["source"], ": ", shards["file"], ", row ", rows, "")
        return pa.table({"source": shards["source"], "record": pc.add(shards["record"], within), "place": place})
