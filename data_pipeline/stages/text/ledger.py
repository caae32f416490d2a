"""The loss of every window that one scorer ever scored in this output, found by the hash of its document's text.

A score therefore outlives the file and the source that it came from: editing, renaming or splitting a file, raising
`limit`, or reading the same text in another source scores only the texts that are new.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.formats.ragged import offsets_of
from data_pipeline.scoring.windows import Windowing
from data_pipeline.selection.duplicates import halves_of
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.spill import buckets_for, by_row_group, regrouped, spread
from data_pipeline.store.tables import DamagedTable, read_table, write_table, write_tables

ENTRIES = pa.schema([("hash", HASH), ("window", pa.int32()), ("loss", pa.float64()), ("precision", pa.string())])
FOUND = ENTRIES.set(0, pa.field("record", pa.int64()))
_SORTED = ENTRIES.append(FOUND.field(0))
# Saves are joined this many at a time, and only once, so that one damaged file costs minutes of scoring, not weeks.
SAVES_PER_FILE = 32
# An entry, and what sorting and matching it take.
BYTES_PER_WINDOW = 128
MOST_FILTER_BITS = 26


@dataclass(frozen=True)
class Ledger:
    """Several runs may read, add to and compact one at the same time."""

    folder: Place
    windowing: Windowing

    def add(self, entries: pa.Table) -> None:
        """Saves at once."""
        name = fingerprint(entries["hash"].to_pylist(), entries["window"].to_pylist())
        write_table(self.folder / f"{name}.parquet", entries, durable=True)

    def entries(self) -> Iterator[pa.Table]:
        """A file at a time. One that is joined into another meanwhile is found there."""
        seen: set[str] = set()
        while names := [name for name in self._names() if name not in seen]:
            seen.update(names)
            yield from (table for name in names if (table := self._read(name)) is not None)

    def find(
        self, documents: Callable[[], Iterator[pa.Table]], records: int, scratch: Path | None
    ) -> Iterator[pa.Table]:
        """For each row group of a source's `records`, the entries of these documents, as `FOUND`.

        `documents` have `record`, `hash` and `length`. The ledger is read once: both sides are sorted into buckets
        by hash, after a filter has passed over most entries of other sources.
        """
        bits = np.uint64(64 - min(records.bit_length() + 4, MOST_FILTER_BITS))
        is_wanted, windows = np.zeros(1 << (64 - int(bits)), bool), 0
        for table in filter(len, documents() if self._names() else ()):
            is_wanted[halves_of(table["hash"])[:, 0] >> bits] = True
            windows += int(self.windowing.counts(table["length"].to_numpy()).sum()) + len(table)
        likely = (
            table.filter(is_wanted[halves_of(table["hash"])[:, 0] >> bits]) for table in self.entries() if len(table)
        )
        count, both = buckets_for(windows * BYTES_PER_WINDOW), chain(documents(), likely) if windows else ()
        pieces = ((spread(halves_of(table["hash"])[:, 1], count), _as_sorted(table)) for table in both if len(table))
        return by_row_group(
            (_matched(bucket) for _, bucket in regrouped(pieces, count, scratch)), FOUND, records, scratch
        )

    def compact(self) -> None:
        saves = [name for name in self._names() if ".joined" not in name]
        for stop in range(SAVES_PER_FILE, len(saves) + 1, SAVES_PER_FILE):
            names = saves[stop - SAVES_PER_FILE : stop]
            if tables := {name: table for name in names if (table := self._read(name)) is not None}:
                joined = self.folder / f"{fingerprint(list(tables))}.joined.parquet"
                write_tables(joined, ENTRIES, tables.values(), durable=True)
            for name in tables:
                (self.folder / name).remove()

    def _names(self) -> list[str]:
        return [name for name in self.folder.names() if name.endswith(".parquet")]

    def _read(self, name: str) -> pa.Table | None:
        try:
            return read_table(self.folder / name, ENTRIES.names)
        except DamagedTable:
            if (self.folder / name).size() is None:
                return None
            raise


def _as_sorted(table: pa.Table) -> pa.Table:
    """A document has no `window`, and an entry no `record`."""
    columns = [table[f.name] if f.name in table.column_names else pa.nulls(len(table), f.type) for f in _SORTED]
    return pa.table(columns, schema=_SORTED)


def _matched(bucket: pa.Table) -> pa.Table:
    """Each entry, once for each document that has its hash."""
    documents, entries = (bucket.filter(bucket[column].is_valid()) for column in ("record", "window"))
    hashes = documents["hash"].combine_chunks()
    texts = pc.index_in(hashes, value_set=hashes).to_numpy()
    owners = pc.index_in(entries["hash"], value_set=hashes).fill_null(len(hashes)).to_numpy()
    starts = offsets_of(np.bincount(owners, minlength=len(hashes)))
    counts = np.diff(starts)[texts]
    rows = np.arange(counts.sum()) + np.repeat(starts[texts] - offsets_of(counts)[:-1], counts)
    matches = entries.take(np.argsort(owners, kind="stable")[rows])
    return pa.table([np.repeat(documents["record"].to_numpy(), counts), *matches.columns[1:4]], schema=FOUND)


class WindowLosses:
    """The windows of some documents, numbered one after another, and the losses that are known of them."""

    def __init__(self, ledger: Ledger, documents: pa.Table, entries: pa.Table) -> None:
        """`documents` have an ascending `record`, a `hash` and a `length`. `entries` may hold other records' too."""
        self._ledger, self._hashes = ledger, documents["hash"].combine_chunks()
        self.records, lengths = documents["record"].to_numpy(), documents["length"].to_numpy()
        counts = ledger.windowing.counts(lengths)
        offsets, self.document = offsets_of(counts), np.repeat(np.arange(len(lengths)), counts)
        self.index = (np.arange(offsets[-1]) - offsets[self.document]).astype(np.int32)
        self.tokens = ledger.windowing.scored(lengths[self.document], self.index).astype(np.int32)
        self.loss, self.stored = np.zeros(len(self.index)), np.zeros(len(self.index), bool)

        entries = entries.filter(np.isin(entries["record"].to_numpy(), self.records))
        owners, indices = np.searchsorted(self.records, entries["record"].to_numpy()), entries["window"].to_numpy()
        fits = indices < counts[owners]  # A loss must never land in the next document.
        windows = offsets[owners[fits]] + indices[fits]
        self.loss[windows], self.stored[windows] = entries["loss"].to_numpy()[fits], True
        self.precisions: set[str] = set(entries["precision"].unique().to_pylist())

    def record(self, windows: np.ndarray, losses: np.ndarray, precisions: np.ndarray) -> None:
        hashes = self._hashes.take(self.document[windows])
        self._ledger.add(pa.table([hashes, self.index[windows], losses, precisions], schema=ENTRIES))
        self.loss[windows], self.stored[windows] = losses, True
        self.precisions.update(np.unique(precisions).tolist())
