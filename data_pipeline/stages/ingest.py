"""`raw_corpus`: reads the files that are new or changed, then accounts for every record of the source."""

import json
import logging
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.progress import counted
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.reader import Part, split
from data_pipeline.selection.chance import document_keys
from data_pipeline.selection.duplicates import first_occurrences
from data_pipeline.selection.reasons import Reason, count_dropped
from data_pipeline.stages.build import Build
from data_pipeline.stages.results import Corpus, Files, PlacedShard, ReadFile
from data_pipeline.stages.shard_writer import HASH, PartTask, store_part
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_table, read_tables, write_table, write_tables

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
PROBLEMS_SHOWN = 5
# Compressed text is about this much larger once read.
EXPANSION = 3


def records_of(build: Build, corpus: str) -> Place:
    """A row of `RECORDS` for each record."""
    return build.result(f"{corpus}.records.parquet")


def marks_of(build: Build, corpus: str) -> Place:
    """For each record: its `fault`, duplicates included; the `first` record with its text; its random `key`."""
    return build.result(f"{corpus}.marks.parquet")


def read_files(build: Build) -> Files:
    last = build.last_read()
    stored = set((build.work / "text").names())
    known = {
        file.key: file
        for file in (last.files if last else [])
        if all(build.text_of(shard.id).name in stored for shard in file.shards if shard.rows)
    }
    files = list(_read_all(build, known) if build.source.limit is None else _read_some(build, known))
    corpus = fingerprint([(file.name, [(shard.id, shard.lines) for shard in file.shards]) for file in files])
    listing = build.listing
    pinned = listing if listing.pinned else None
    result = Files(build.raw_state, build.options, corpus, files, listing.skipped, pinned)
    build.note_read(result)
    (build.work / "receipts").remove()
    return result


def _read_all(build: Build, known: dict[str, ReadFile]) -> Iterator[ReadFile]:
    keys = {file.name: build.file_key(file, None) for file in build.listing.files}
    new = {file.name: file for file in build.listing.files if keys[file.name] not in known}
    read = {name: ReadFile(name, keys[name], file.size, []) for name, file in new.items()}
    if new:
        log.info("%s: reading %s", build.name, counted(len(new), "file"))
        parts = {name: split(build.source, file) for name, file in new.items()}
        tasks = [PartTask(build.source, part, keys[name], None, build.work) for name in new for part in parts[name]]
        sizes = [_share(task.part, len(parts[task.part.file.name])) for task in tasks]
        # A size of 0 is unknown, and may be large.
        costs = [size * EXPANSION or 1 << 26 for size in sizes]
        with build.track("reading", sum(sizes), "bytes") as meter:
            results = map_shards(store_part, tasks, costs, build.workers)
            for task, size, shards in zip(tasks, sizes, results, strict=True):
                read[task.part.file.name].shards.extend(shards)
                meter.advance(size)
    return (read.get(name) or known[key] for name, key in keys.items())


def _share(part: Part, parts: int) -> int:
    return part.file.size // parts


def _read_some(build: Build, known: dict[str, ReadFile]) -> Iterator[ReadFile]:
    """The first `limit` records. How many a file must give depends on the files before it, so they go in turn."""
    room = build.source.limit or 0
    with build.track("reading", room, "records") as meter:
        for file in build.listing.files:
            key = build.file_key(file, room)
            read = known.get(key) or _read_start(build, file, key, room)
            rows = sum(shard.rows for shard in read.shards)
            meter.advance(rows if key not in known else 0)
            yield read
            if not (room := room - rows):
                break


def _read_start(build: Build, file: RawFile, key: str, room: int) -> ReadFile:
    read = ReadFile(file.name, key, file.size, [])
    for part in split(build.source, file):
        if left := room - sum(shard.rows for shard in read.shards):
            read.shards.extend(store_part(PartTask(build.source, part, key, left, build.work)))
    return read


def survey(build: Build, files: Files) -> Corpus:
    """Gathers the shards' narrow columns, and marks each text that an earlier record has too."""
    shards = list(files.shards())
    if not shards:
        raise UserError(f"The files of {build.source.path or build.source.dataset} hold no records.")
    problems: list[str] = []
    write_tables(records_of(build, files.corpus), RECORDS, _records(build, shards, problems))
    table = read_table(records_of(build, files.corpus), ["hash", "fault"])
    faults = table["fault"].to_numpy().copy()
    _check_text_field(build, shards, faults)

    hashes = np.frombuffer(table["hash"].combine_chunks().buffers()[1], "<u8", 2 * len(table)).reshape(-1, 2)
    del table
    first = first_occurrences(hashes)
    is_copy = (first != np.arange(len(first))) & (faults == Reason.KEPT)
    faults[is_copy] = Reason.DUPLICATE
    keys = document_keys(hashes[:, 0], is_copy)
    write_table(marks_of(build, files.corpus), pa.table({"fault": faults, "first": first, "key": keys}))
    return Corpus(
        fingerprint=files.corpus,
        files=len(files.files),
        records=len(faults),
        text_bytes=sum(placed.shard.text_bytes for placed in shards),
        faults=count_dropped(faults),
        repaired=sum(placed.shard.repaired for placed in shards),
        problems=problems,
    )


def place_of(file: str, row: int, line: int | None) -> str:
    return f"{file}, row {row}" if line is None else f"{file}, line {line}"


def _records(build: Build, shards: list[PlacedShard], problems: list[str]) -> Iterator[pa.Table]:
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
                problems.append(f"{place_of(bad['file'], bad['row'], bad['line'])}: {bad['problem']}")
        yield records


def _check_text_field(build: Build, shards: list[PlacedShard], faults: np.ndarray) -> None:
    """Some records may lack the text field, but a file in which most do holds its text under another name."""
    for file, group in groupby(shards, lambda placed: placed.file):
        own = list(group)
        found = faults[own[0].records.start : own[-1].records.stop]
        lacking, readable = int((found == Reason.NO_TEXT_FIELD).sum()), int((found != Reason.UNREADABLE).sum())
        if lacking <= readable * max(0.5, build.source.max_unreadable):
            continue
        placed = next(placed for placed in own if (faults[placed.records] == Reason.NO_TEXT_FIELD).any())
        metas = read_table(build.text_of(placed.shard.id), ["meta"])["meta"].drop_null()[:100].to_pylist()
        fields = ", ".join(list(dict.fromkeys(key for meta in metas for key in json.loads(meta)))[:30])
        raise UserError(
            f"{file} in {build.source.path or build.source.dataset}: {lacking:,} of {counted(readable, 'record')} lack "
            f"the field '{build.source.text_field}'. Fields found: {fields or 'none'}. "
            f"Set sources.{build.name}.text_field."
        )
