"""`raw_corpus`: reads the files that are new or changed, as shards of text."""

import logging
from collections.abc import Iterator

from data_pipeline.execution.shards import map_shards
from data_pipeline.progress import counted
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.reader import Part, split
from data_pipeline.stages.build import Build
from data_pipeline.stages.home import workers_for
from data_pipeline.stages.results import Files, ReadFile
from data_pipeline.stages.text.shard_writer import PartTask, store_part
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)

# Compressed text is about this much larger once read.
EXPANSION = 3


def records_of(build: Build, corpus: str) -> Place:
    """A row of `survey.RECORDS` for each record."""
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
        tasks = [_task(build, part, keys[name], None) for name in new for part in parts[name]]
        sizes = [new[name].size // len(parts[name]) for name in new for _ in parts[name]]
        # A size of 0 is unknown, and may be large.
        costs = [size * EXPANSION or 1 << 26 for size in sizes]
        with build.track("reading", sum(sizes), "bytes") as meter:
            workers = workers_for(build.settings, build.root, *filter(None, [tasks[0].part.file.location]))
            results = map_shards(store_part, tasks, costs, workers)
            for task, size, shards in zip(tasks, sizes, results, strict=True):
                read[task.part.file.name].shards.extend(shards)
                meter.advance(size)
    return (read.get(name) or known[key] for name, key in keys.items())


def _task(build: Build, part: Part, key: str, limit: int | None) -> PartTask:
    return PartTask(build.source, part, key, limit, build.work, build.curation.personal_data)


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
            read.shards.extend(store_part(_task(build, part, key, left)))
    return read
