"""Accounts for every record that was read: gathers the shards' narrow columns, and marks exact duplicates."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import UserError, file_and_line
from data_pipeline.progress import counted
from data_pipeline.selection.duplicates import COPIES, find_copies, halves_of
from data_pipeline.selection.reasons import Reason, dropped_in, tally
from data_pipeline.stages.build import Build
from data_pipeline.stages.results import Corpus, Files, PlacedShard
from data_pipeline.stages.text.fields import fields_in, listed
from data_pipeline.stages.text.ingest import marks_of, records_of
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import read_groups, read_tables, write_tables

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
PROBLEMS_SHOWN = 5


def survey(build: Build, files: Files) -> Corpus:
    shards = list(files.shards())
    if not shards:
        raise UserError(f"The files of {build.source.path or build.source.dataset} hold no records.")
    problems: list[str] = []
    faults: list[np.ndarray] = []
    write_tables(records_of(build, files.corpus), RECORDS, _records(build, shards, problems, faults))
    _check_text_field(build, shards, faults)
    counts, records = np.zeros(len(Reason), np.int64), shards[-1].records.stop

    def marks() -> Iterator[pa.Table]:
        scratch = build.root.staging
        texts = (group.filter(pc.equal(group["fault"], 0)).drop_columns("fault") for group in _hashes(build, files))
        copies = by_row_group(find_copies(texts, records, scratch), COPIES, records, scratch)
        for group, own in zip(_hashes(build, files), copies, strict=True):
            fault, first = group["fault"].to_numpy().copy(), group["record"].to_numpy().copy()
            keys, rows = halves_of(group["hash"])[:, 0].copy(), own["record"].to_numpy()
            fault[rows], first[rows], keys[rows] = Reason.DUPLICATE, own["first"].to_numpy(), own["key"].to_numpy()
            counts[:] += tally(fault)
            yield pa.table([fault, first, keys], schema=MARKS)

    write_tables(marks_of(build, files.corpus), MARKS, marks())
    return Corpus(
        fingerprint=files.corpus,
        files=len(files.files),
        records=records,
        text_bytes=sum(placed.shard.text_bytes for placed in shards),
        faults=dropped_in(counts),
        repaired=sum(placed.shard.repaired for placed in shards),
        problems=problems,
    )


def _hashes(build: Build, files: Files) -> Iterator[pa.Table]:
    start = 0
    for group in read_groups(records_of(build, files.corpus), ["hash", "fault"]):
        yield group.append_column("record", [np.arange(start, start := start + len(group))])


def _records(
    build: Build, shards: list[PlacedShard], problems: list[str], faults: list[np.ndarray]
) -> Iterator[pa.Table]:
    """Notes the first `problems`, and each shard's tally of `faults`."""
    stored = [name for name in RECORDS.names if name not in ("file", "row")]
    tables = read_tables((build.text_of(placed.shard.id) for placed in shards), stored)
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
        faults.append(tally(table["fault"].to_numpy()))
        yield records


def _check_text_field(build: Build, shards: list[PlacedShard], faults: list[np.ndarray]) -> None:
    """Some records may lack the text field, but a file in which most do holds its text under another name."""
    for file, group in groupby(zip(shards, faults, strict=True), lambda pair: pair[0].file):
        own = list(group)
        found = np.sum([counts for _, counts in own], 0)
        lacking, readable = int(found[Reason.NO_TEXT_FIELD]), int(found.sum() - found[Reason.UNREADABLE])
        if lacking <= readable * max(0.5, build.source.max_unreadable):
            continue
        placed = next(placed for placed, counts in own if counts[Reason.NO_TEXT_FIELD])
        fields = listed(fields_in(build.text_of(placed.shard.id)))
        raise UserError(
            f"{file} in {build.source.path or build.source.dataset}: {lacking:,} of {counted(readable, 'record')} lack "
            f"the field '{build.source.text_field}'. Fields found: {fields}. "
            f"Set sources.{build.name}.text_field."
        )
