"""The loss of every window that was ever scored, found by the hash of its document's text.

A score therefore outlives the file that it came from: editing, renaming or splitting a file, or raising `limit`,
scores only the texts that are new.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.formats.ragged import offsets_of
from data_pipeline.scoring.windows import Windowing
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import in_groups, read_tables, write_tables

ENTRIES = pa.schema([("hash", HASH), ("window", pa.int32()), ("loss", pa.float64()), ("precision", pa.string())])
# Saves are joined this many at a time, and only once, so that one damaged file costs minutes of scoring, not weeks.
SAVES_PER_FILE = 32
ENTRIES_AT_ONCE = 1 << 22


class Ledger:
    """The windows of some documents, numbered one after another. `documents` has `record`, `hash` and `length`."""

    def __init__(self, folder: Place, documents: pa.Table, windowing: Windowing) -> None:
        self._folder, self._hashes = folder, documents["hash"].combine_chunks()
        self.records, lengths = documents["record"].to_numpy(), documents["length"].to_numpy()
        self.offsets = offsets_of(windowing.counts(lengths))
        self.document = np.repeat(np.arange(len(lengths)), np.diff(self.offsets))
        self.index = (np.arange(self.offsets[-1]) - self.offsets[self.document]).astype(np.int32)
        self.tokens = windowing.scored(lengths[self.document], self.index).astype(np.int32)
        self.loss = np.zeros(len(self.index))
        self.stored = np.zeros(len(self.index), bool)
        self.precisions: set[str] = set()
        for entries in in_groups(ENTRIES, read_tables(self._parts(), ENTRIES.names), ENTRIES_AT_ONCE):
            self._enter(entries)

    def record(self, windows: np.ndarray, losses: np.ndarray, precisions: np.ndarray) -> None:
        """Saves at once."""
        hashes, indices = self._hashes.take(self.document[windows]), self.index[windows]
        entries = pa.table([hashes, indices, losses, precisions], schema=ENTRIES)
        name = fingerprint(hashes.to_pylist(), indices.tolist())
        write_tables(self._folder / f"{name}.parquet", ENTRIES, [entries], durable=True)
        self.loss[windows], self.stored[windows] = losses, True
        self.precisions.update(np.unique(precisions).tolist())

    def compact(self) -> None:
        saves = [part for part in self._parts() if ".joined" not in part.name]
        for stop in range(SAVES_PER_FILE, len(saves) + 1, SAVES_PER_FILE):
            parts = saves[stop - SAVES_PER_FILE : stop]
            joined = self._folder / f"{fingerprint([part.name for part in parts])}.joined.parquet"
            write_tables(joined, ENTRIES, read_tables(parts, ENTRIES.names), durable=True)
            for part in parts:
                part.remove()

    def _parts(self) -> list[Place]:
        return [self._folder / name for name in self._folder.names() if name.endswith(".parquet")]

    def _enter(self, entries: pa.Table) -> None:
        found = pc.index_in(entries["hash"], value_set=self._hashes)
        entries = entries.filter(found.is_valid())
        windows = self.offsets[found.drop_null().to_numpy()] + entries["window"].to_numpy()
        self.loss[windows], self.stored[windows] = entries["loss"].to_numpy(), True
        self.precisions.update(entries["precision"].unique().to_pylist())
