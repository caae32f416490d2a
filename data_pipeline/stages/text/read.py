"""Reads the files that are new or changed, as shards of text."""

import logging
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from data_pipeline.execution.shards import map_shards
from data_pipeline.progress import byte_size, counted, some
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.reader import FilePart, split
from data_pipeline.stages.dataset import file_changes, place_as_set, refuse_vanished_files
from data_pipeline.stages.provenance import StepState
from data_pipeline.stages.step import Asset, Step
from data_pipeline.stages.text.results import Files, ReadFile
from data_pipeline.stages.text.shard_writer import ReadTask, store_part
from data_pipeline.stages.text.source import READING_VERSION, TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)

RAW_CORPUS = Asset(
    "raw_corpus", "Every record of the raw files, in shards, with exact duplicates marked.", "reading", "parquet"
)
# Compressed text is about this much larger once read.
EXPANSION = 3


class Read(Step[Files]):
    name, version, summary_type, asset = "reading", READING_VERSION, Files, RAW_CORPUS
    context: TextContext

    def key(self) -> dict[str, Any]:
        source, personal = self.context.source, self.context.curation.personal_data
        origin = "path" if source.path else "dataset"
        key = source.stated() | {origin: place_as_set(self.context, source.path or source.dataset or "")}
        return key | ({"curation": {"personal_data": personal}} if personal else {})

    def inputs(self) -> str:
        return self.context.raw_state

    def run(self, name: str) -> Files:
        context, listing = self.context, self.context.listing
        stored = set((context.work / "text").names())
        known = {}
        for file in (file for earlier in context.earlier_reads for file in earlier.files):
            if all(context.text_of(shard.id).name in stored for shard in file.shards if shard.rows):
                known[file.key] = file
        files = list(_read_all(context, known) if context.source.limit is None else _read_some(context, known))
        corpus = fingerprint([(file.name, [(shard.id, shard.lines) for shard in file.shards]) for file in files])
        return Files(context.raw_state, context.options, corpus, files, {}, listing if listing.pinned else None)

    def accept(self, name: str, files: Files) -> Files:
        context, files = self.context, replace(files, skipped=self.context.listing.skipped)
        _receipts(context).remove()
        refuse_vanished_files(self, context.published(), files.records, context.listing, context.source.max_missing)
        if files != context.last_read() or not context.record_of_files.size():
            context.record_of_files.write(encode_manifest(files))
            context.earlier_reads.append(files)
        return files

    def unread_files(self) -> list[RawFile]:
        """Under a `limit`, the files that may have to be read."""
        context = self.context
        read = {file.name: file for earlier in context.earlier_reads for file in earlier.files}
        room, wanted = context.source.limit, []
        for file in context.listing.files:
            if room is not None and room <= 0:
                break
            if file.name not in read or read[file.name].key != context.file_key(file, room):
                wanted.append(file)
            if room and file.name in read:
                room -= sum(shard.rows for shard in read[file.name].shards)
        return wanted

    def explain_inputs(self, before: StepState) -> list[str]:
        last = self.context.last_read()
        if not last or last.raw_state != before.inputs:
            return ["its files have changed since it was published"]
        then, now = {file.name for file in last.files}, {file.name for file in self.context.listing.files}
        unread = [file.name for file in self.unread_files()]
        new, changed = ([name for name in unread if (name in then) == is_old] for is_old in (False, True))
        return file_changes(new=new, changed=changed, removed=sorted(then - now)) or ["files changed beyond its limit"]

    def notices(self) -> list[str]:
        skipped = [f"{name} ({why})" for name, why in self.context.listing.skipped.items()]
        return [f"{counted(len(skipped), 'file')} not read: {some(skipped)}"] if skipped else []

    def forecast(self) -> str:
        unread, limit = self.unread_files(), self.context.source.limit
        most = f", up to {counted(limit, 'record')}" if limit else ""
        size = byte_size(sum(file.size for file in unread))
        return f"read {counted(len(unread), 'file')} ({size}){most}" if unread else "recount"

    def facts(self, files: Files) -> dict[str, Any]:
        return {"files not read": files.skipped or None}


def _receipts(context: TextContext) -> Place:
    """How far the reading of each file has come. They are this run's own, and go when it has read everything."""
    return context.work / "receipts" / (context.borrower or context).name / context.name


def _read_all(context: TextContext, known: dict[str, ReadFile]) -> Iterator[ReadFile]:
    keys = {file.name: context.file_key(file, None) for file in context.listing.files}
    new = {file.name: file for file in context.listing.files if keys[file.name] not in known}
    read = {name: ReadFile(name, keys[name], file.size, []) for name, file in new.items()}
    if new:
        log.info("%s: reading %s", context.name, counted(len(new), "file"))
        parts = {name: split(context.source, file) for name, file in new.items()}
        tasks = [_task(context, part, keys[name], None) for name in new for part in parts[name]]
        sizes = [new[name].size // len(parts[name]) for name in new for _ in parts[name]]
        # A size of 0 is unknown, and may be large.
        costs = [size * EXPANSION or 1 << 26 for size in sizes]
        with context.track("reading", sum(sizes), "bytes") as meter:
            workers = context.workers(*filter(None, [tasks[0].part.file.location]))
            results = map_shards(store_part, tasks, costs, workers)
            for task, size, shards in zip(tasks, sizes, results, strict=True):
                read[task.part.file.name].shards.extend(shards)
                meter.advance(size)
    return (read.get(name) or known[key] for name, key in keys.items())


def _task(context: TextContext, part: FilePart, key: str, limit: int | None) -> ReadTask:
    text, personal = context.work / "text", context.curation.personal_data
    return ReadTask(context.source, part, key, limit, text, _receipts(context), personal)


def _read_some(context: TextContext, known: dict[str, ReadFile]) -> Iterator[ReadFile]:
    """The first `limit` records. How many a file must give depends on the files before it, so they go in turn."""
    room = context.source.limit or 0
    with context.track("reading", room, "records") as meter:
        for file in context.listing.files:
            key = context.file_key(file, room)
            read = known.get(key) or _read_start(context, file, key, room)
            rows = sum(shard.rows for shard in read.shards)
            meter.advance(rows if key not in known else 0)
            yield read
            if not (room := room - rows):
                break


def _read_start(context: TextContext, file: RawFile, key: str, room: int) -> ReadFile:
    read = ReadFile(file.name, key, file.size, [])
    for part in split(context.source, file):
        if left := room - sum(shard.rows for shard in read.shards):
            read.shards.extend(store_part(_task(context, part, key, left)))
    return read
