"""Accounts for every record that was read: gathers the shards' narrow columns, and marks exact duplicates."""

import logging
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import UserError, file_and_line
from data_pipeline.progress import counted, some
from data_pipeline.selection.duplicates import COPIES, find_copies, halves_of
from data_pipeline.selection.reasons import Fault, dropped_in, in_order
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.read import RAW_CORPUS
from data_pipeline.stages.text.results import Corpus, PlacedShard
from data_pipeline.stages.text.shard_writer import HASH, fields_in, listed
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.place import Place
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import read_groups, read_tables, side_by_side, write_tables

log = logging.getLogger(__name__)

RECORDS = pa.schema(
    [
        ("file", pa.string()),
        ("row", pa.int64()),
        ("line", pa.int64()),
        ("id", pa.string()),
        ("problem", pa.string()),
        ("bytes", pa.int32()),
        ("hash", HASH),
        ("fault", pa.uint8()),
    ]
)
MARKS = pa.schema([("fault", pa.uint8()), ("first", pa.int64()), ("key", pa.uint64())])
"""A record's `fault`, duplicates included; the `first` record with its text; its random `key`."""
PROBLEMS_SHOWN = 5


class MarkDuplicates(ColumnStep[Corpus]):
    """Has the columns of `RECORDS` and of `MARKS`."""

    name, summary_type, asset, gives = "duplicates", Corpus, RAW_CORPUS, ("bytes",)

    def run(self, name: str) -> Corpus:
        context, files = self.context, self.read.ensure()
        if not (shards := list(files.shards())):
            raise UserError(f"The files of {context.source.path or context.source.dataset} hold no records.")
        problems: list[str] = []
        faults: list[np.ndarray] = []
        table, scratch = self.table(f"{name}.records"), context.output.staging
        write_tables(table, RECORDS, _records(context, shards, problems, faults))
        _check_text_field(context, shards, faults)
        counts, records = _tally(np.zeros(0, np.uint8)), files.records

        def marks() -> Iterator[pa.Table]:
            texts = (group.filter(pc.equal(group["fault"], 0)).drop_columns("fault") for group in _hashes(table))
            copies = by_row_group(find_copies(texts, records, scratch), COPIES, records, scratch)
            for group, copy in zip(_hashes(table), copies, strict=True):
                fault, first = group["fault"].to_numpy().copy(), group["record"].to_numpy().copy()
                keys, rows = halves_of(group["hash"])[:, 0].copy(), copy["record"].to_numpy()
                fault[rows], first[rows], keys[rows] = Fault.DUPLICATE, copy["first"].to_numpy(), copy["key"].to_numpy()
                counts[:] += _tally(fault)
                yield pa.table([fault, first, keys], schema=MARKS)

        write_tables(self.table(name), MARKS, marks())
        return Corpus(
            fingerprint=name,
            files=len(files.files),
            records=records,
            text_bytes=sum(placed.shard.text_bytes for placed in shards),
            faults=dropped_in(counts, in_order()),
            repaired=sum(placed.shard.repaired for placed in shards),
            problems=problems,
        )

    def groups(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        marks = [name for name in columns or () if name in MARKS.names]
        tables = {
            self.table(): marks,
            self.table(f"{self.ensure().fingerprint}.records"): [name for name in columns or () if name not in marks],
        }
        return side_by_side(*(read_groups(table, names) for table, names in tables.items() if names))

    def accept(self, name: str, corpus: Corpus) -> Corpus:
        context, source = self.context, self.context.source
        unreadable, most = corpus.faults.get("unreadable", 0), source.max_unreadable
        if unreadable / corpus.records > most:
            raise UserError(
                f"{unreadable:,} of {counted(corpus.records, 'record')} in {source.path or source.dataset} cannot be "
                f"read, more than the {most * 100:g}% that sources.{context.name}.max_unreadable allows:\n  "
                + "\n  ".join(corpus.problems)
            )
        if unreadable and not context.borrower:
            log.warning(
                "%s: %s set aside: %s", context.name, counted(unreadable, "unreadable record"), some(corpus.problems)
            )
        if (lacking := corpus.faults.get("no_text_field")) and not context.borrower:
            log.warning(
                "%s: %s without the field '%s' set aside", context.name, counted(lacking, "record"), source.text_field
            )
        return corpus

    def facts(self, corpus: Corpus) -> dict[str, Any]:
        counts = {"dagster/row_count": corpus.records, "files": corpus.files, "text bytes": corpus.text_bytes}
        return counts | corpus.faults | {"first unreadable": corpus.problems or None}


def _tally(faults: np.ndarray) -> np.ndarray:
    return np.bincount(faults, minlength=max(Fault) + 1)


def _hashes(records: Place) -> Iterator[pa.Table]:
    start = 0
    for group in read_groups(records, ["hash", "fault"]):
        yield group.append_column("record", [np.arange(start, start := start + len(group))])


def _records(
    context: TextContext, shards: list[PlacedShard], problems: list[str], faults: list[np.ndarray]
) -> Iterator[pa.Table]:
    """Notes the first `problems`, and each shard's tally of `faults`."""
    stored = [name for name in RECORDS.names if name not in ("file", "row")]
    tables = read_tables((context.text_of(placed.shard.id) for placed in shards), stored)
    for placed, table in zip(shards, tables, strict=True):
        columns = dict(zip(stored, table.columns, strict=True)) | {
            "file": pa.repeat(placed.file, len(table)),
            "row": np.arange(placed.first_row, placed.first_row + len(table)),
            "line": pc.add(table["line"], placed.lines_before),
        }
        records = pa.table(columns, schema=RECORDS)
        if table["problem"].null_count < len(table):
            for bad in records.filter(records["problem"].is_valid())[: PROBLEMS_SHOWN - len(problems)].to_pylist():
                problems.append(f"{file_and_line(bad['file'], bad['row'], bad['line'])}: {bad['problem']}")
        faults.append(_tally(table["fault"].to_numpy()))
        yield records


def _check_text_field(context: TextContext, shards: list[PlacedShard], faults: list[np.ndarray]) -> None:
    """Some records may lack the text field, but a file in which most do holds its text under another name."""
    for file, group in groupby(zip(shards, faults, strict=True), lambda pair: pair[0].file):
        shard_counts = list(group)
        totals = np.sum([counts for _, counts in shard_counts], 0)
        lacking, readable = int(totals[Fault.NO_TEXT_FIELD]), int(totals.sum() - totals[Fault.UNREADABLE])
        if lacking <= readable * max(0.5, context.source.max_unreadable):
            continue
        placed = next(placed for placed, counts in shard_counts if counts[Fault.NO_TEXT_FIELD])
        fields = listed(fields_in(context.text_of(placed.shard.id)))
        raise UserError(
            f"{file} in {context.source.path or context.source.dataset}: {lacking:,} of {counted(readable, 'record')} "
            f"lack the field '{context.source.text_field}'. Fields found: {fields}. "
            f"Set sources.{context.name}.text_field."
        )
