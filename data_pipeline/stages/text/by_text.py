"""What the steps that run a model share: their results are kept in a ledger, by text, and saved as they come."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.progress import Meter
from data_pipeline.selection.documents import Blocks, Documents, with_delegates
from data_pipeline.stages.context import Context
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.ledger import Ledger, WindowLosses
from data_pipeline.stages.text.tokenize import Tokenize
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.pretrained import MODELS_FOLDER
from data_pipeline.store.tables import side_by_side

# The row groups whose windows are in memory together.
GROUPS_AT_ONCE = 8
SECONDS_BETWEEN_SAVES = 20
# A fast model saves more often than that, since the ledger joins many saves in memory.
WINDOWS_BETWEEN_SAVES = 200_000

Results = Generator[tuple[np.ndarray, str], None, None]
"""A model's values for some windows, in order and a few at a time, with the precision that they were computed in."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive records, and the documents that are scored for them. Copies of a text share one."""

    wanted: np.ndarray
    """For each record, whether it passes the earlier rules."""
    members: np.ndarray
    """For each wanted record, its document."""
    keys: np.ndarray
    """For each wanted record, its random key."""
    documents: pa.Table
    windows: WindowLosses

    def by_record(self, table: pa.Table) -> pa.Table:
        """Turns a row for each document into one for each record, with nulls for those that are not wanted."""
        rows = np.zeros(len(self.wanted), np.int64)
        rows[self.wanted] = self.members
        return table.take(pa.array(rows, mask=~self.wanted))


def stretches(
    columns: Columns, screened: Blocks, ledger: Ledger, tokens: Tokenize | None = None, *, whole: bool = False
) -> Iterator[Stretch]:
    """The records that `screened` keeps, with what the ledger has of them: a few million at a time, unless `whole`.

    `tokens` gives the documents' lengths in the model's tokens. Without it, each is one window of one token.
    """
    marks = columns.duplicate_marks

    def groups() -> Iterator[tuple[Documents, pa.Table]]:
        stored = side_by_side(marks.groups(["hash", "bytes", "first", "key"]), *([tokens.groups()] if tokens else []))
        for block, group in zip(screened(), stored, strict=True):
            group = group if tokens else group.append_column("length", [np.ones(len(group), np.int32)])
            yield block, group.append_column("record", [block.records]).filter(block.kept)

    losses = ledger.find(lambda: (rows for _, rows in groups()), marks.ensure().records, columns.context.output.staging)
    together = (
        (block.kept, rows, entries.set_column(0, "record", [entries[0].to_numpy() + block.start]))
        for (block, rows), entries in zip(groups(), losses, strict=True)
    )
    while taken := list(islice(together, None if whole else GROUPS_AT_ONCE)):
        kept, tables, entries = zip(*taken, strict=True)
        table = pa.concat_tables(tables)
        _, firsts, texts = np.unique(table["first"].to_numpy(), return_index=True, return_inverse=True)
        documents, members = table.take(rows := np.sort(firsts)), np.searchsorted(rows, firsts[texts])
        windows = WindowLosses(ledger, documents, pa.concat_tables(entries))
        yield Stretch(np.concatenate(kept), members, table["key"].to_numpy(), documents, windows)


def one_of_each_text(screened: Blocks, scratch: Path | None) -> Iterator[Documents]:
    """Where copies are kept, these are scored first: a copy in a later stretch must find its text in the ledger."""
    for documents, delegates in with_delegates(screened(), scratch):
        yield documents.without(delegates != documents.records, "duplicate")


class _Rate(msgspec.Struct):
    tokens_per_second: float


class Pace:
    """How fast a model last went in this output folder, for `plan`. No result depends on it."""

    def __init__(self, context: Context, *model: Any) -> None:
        name = fingerprint(*model, context.settings.execution.model_dump())
        self._file = context.output / MODELS_FOLDER / f"rate-{name}.json"

    def last(self) -> float | None:
        rate = load_manifest(self._file, _Rate)
        return rate.tokens_per_second if rate else None

    def note(self, meter: Meter) -> None:
        save_manifest(self._file, _Rate(meter.rate))


def record_results(results: Results, known: WindowLosses, missing: np.ndarray, meter: Meter, pace: Pace) -> None:
    """Saves a prefix of the results for the `missing` windows, so a later run forms the same batches of the rest."""
    meter.total += int(known.tokens[missing].sum(dtype=np.int64))
    unsaved: list[tuple[np.ndarray, str]] = []
    done, saved, saved_at = 0, 0, time.monotonic()

    def save() -> None:
        nonlocal saved, saved_at
        losses = np.concatenate([losses for losses, _ in unsaved])
        precisions = np.repeat([precision for _, precision in unsaved], [len(losses) for losses, _ in unsaved])
        known.record(missing[saved : saved + len(losses)], losses, precisions)
        unsaved.clear()
        saved, saved_at = saved + len(losses), time.monotonic()
        pace.note(meter)

    try:
        with closing(results):
            for losses, precision in results:
                unsaved.append((losses, precision))
                meter.advance(int(known.tokens[missing[done : done + len(losses)]].sum()))
                done += len(losses)
                if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES or done - saved >= WINDOWS_BETWEEN_SAVES:
                    save()
    finally:
        if unsaved:
            save()
