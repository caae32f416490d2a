"""One part's work: decodes each record's media once to check it, and writes the samples to shards."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import file_and_line
from data_pipeline.execution.ordered import ordered_map
from data_pipeline.formats.published import StoredFile
from data_pipeline.multimodal.archives import read_archive
from data_pipeline.multimodal.energon import sample_type_of
from data_pipeline.multimodal.fields import excerpt
from data_pipeline.multimodal.media import check_media, read_media
from data_pipeline.multimodal.samples import SAMPLE_RATE, Dropped, MediaRecord, Sample
from data_pipeline.multimodal.shards import ShardWriter
from data_pipeline.multimodal.splits import split_of
from data_pipeline.multimodal.summaries import FATES, Tally, TarShard
from data_pipeline.multimodal.tasks import make_sample
from data_pipeline.readers import remote
from data_pipeline.readers.listing import RawFile
from data_pipeline.store.fingerprint import NAME_LENGTH, checksum, fingerprint
from data_pipeline.store.manifests import save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import column_digests, read_table, write_table

PART_BYTES = 256 << 20
PROBLEMS_KEPT = 20
_REQUESTS = 8


@dataclass(frozen=True)
class ShardTask:
    source: MediaSource
    key: str
    file: RawFile
    folder: str
    """The folder of the media."""
    work: Place


def shard_part(task: ShardTask) -> Tally:
    """The receipt is stored last, so if it exists the part is done."""
    fates: list[dict[str, Any]] = []
    shards, types, prefix = [], set(), fingerprint(task.file.name)
    with ExitStack() as stack:
        growing: dict[str, _GrowingShard] = {}
        for record, contents in _records(task):
            names = "\n".join(media.name for media in record.media) or None
            fates.append(
                {"file": task.file.name, "row": record.row, "line": record.line, "id": record.id, "media": names}
            )
            try:
                sample, parts = _sample(task, record, contents)
            except Dropped as dropped:
                fates[-1] |= {"drop_reason": dropped.reason, "problem": dropped.problem}
                continue
            identity = contents[0] if contents else msgspec.json.encode(sample.conversations)
            if (split := split_of(task.source, task.file.name, record, identity)) not in growing:
                growing[split] = stack.enter_context(_GrowingShard(task.work / "shards", split))
            growing[split].add(f"{prefix}-{record.row:09d}", sample, parts, fates[-1])
            types.add(sample_type_of(sample))
            if growing[split].size >= 2 * PART_BYTES:  # Only a large tar gives this much.
                shards.append(growing.pop(split).store())
        shards += [shard.store() for shard in growing.values()]
    table = pa.Table.from_pylist(fates, FATES)
    write_table(task.work / "fates" / f"{task.key}.parquet", table)
    problems = defaultdict(list)
    for fate in fates:
        if reason := fate.get("drop_reason"):
            problems[reason].append(f"{file_and_line(fate['file'], fate['row'], fate['line'])}: {fate['problem']}")
    receipt = Tally(
        fingerprint=fingerprint(column_digests(table)),
        read=len(fates),
        with_media=sum(bool(fate["media"]) for fate in fates if "key" in fate),
        dropped={reason: len(examples) for reason, examples in problems.items()},
        problems={reason: examples[:PROBLEMS_KEPT] for reason, examples in problems.items()},
        sample_types=sorted(types),
        shards=shards,
    )
    return save_manifest(task.work / "fates" / f"{task.key}.json", receipt)


def summed(receipts: list[Tally]) -> Tally:
    dropped: Counter[str] = Counter()
    problems: dict[str, list[str]] = {}
    for receipt in receipts:
        dropped.update(receipt.dropped)
        for reason, examples in receipt.problems.items():
            problems[reason] = (problems.get(reason, []) + examples)[:PROBLEMS_KEPT]
    return Tally(
        fingerprint=fingerprint([receipt.fingerprint for receipt in receipts]),
        read=sum(receipt.read for receipt in receipts),
        with_media=sum(receipt.with_media for receipt in receipts),
        dropped=dict(dropped),
        problems=problems,
        sample_types=sorted({name for receipt in receipts for name in receipt.sample_types}),
        shards=[shard for receipt in receipts for shard in receipt.shards],
    )


def _sample(task: ShardTask, record: MediaRecord, contents: list[bytes]) -> tuple[Sample, dict[str, bytes]]:
    if record.fault:
        raise Dropped(*record.fault)
    media = [check_media(task.source, one.name, content) for one, content in zip(record.media, contents, strict=True)]
    return make_sample(task.source, task.file.name, record, media)


def _records(task: ShardTask) -> Iterator[tuple[MediaRecord, list[bytes]]]:
    if task.file.format == "tar":
        with task.work.scratch() as scratch:
            yield from read_archive(task.source, task.file, scratch.parent)
        return
    stored = read_table(task.work / "records" / f"{task.key}.parquet")["record"]
    records = (msgspec.json.decode(record.as_py(), type=MediaRecord) for record in stored)
    if not remote.is_url(task.folder):
        yield from map(partial(_with_contents, task), records)
        return
    with ThreadPoolExecutor(_REQUESTS) as threads:
        yield from ordered_map(threads, partial(_with_contents, task), records, ahead=_REQUESTS)


def _with_contents(task: ShardTask, record: MediaRecord) -> tuple[MediaRecord, list[bytes]]:
    """A file that cannot be read now fails the run: were it dropped, that would be remembered."""
    for media in record.media:
        if media.size > task.source.max_bytes:
            problem = f"{excerpt(media.name)} has {media.size:,} bytes, more than {task.source.max_bytes:,}"
            return replace(record, fault=("oversized_media", problem)), []
    return record, [read_media(task.folder, media.name) for media in record.media]


class _GrowingShard(ExitStack):
    def __init__(self, folder: Place, split: str) -> None:
        super().__init__()
        self._folder, self._split = folder, split
        self._staged = self.enter_context(folder.scratch())
        self._stream = self.enter_context(self._staged.open("w+b"))
        self._writer = ShardWriter(self._stream)
        self._fates: list[dict[str, Any]] = []

    @property
    def size(self) -> int:
        return self._stream.tell()

    def add(self, key: str, sample: Sample, parts: dict[str, bytes], fate: dict[str, Any]) -> None:
        self._writer.add(key, sample, parts)
        seconds = sum(sample.audio_samples) / SAMPLE_RATE
        fate |= {
            "task": sample.task,
            "images": len(sample.images),
            "seconds": seconds,
            "split": self._split,
            "key": key,
        }
        self._fates.append(fate)

    def store(self) -> TarShard:
        """Names it by its content, and notes that name in its records' fates."""
        index, size = self._writer.finish(), self.size
        self._stream.seek(0)
        tar = StoredFile(size, checksum(self._stream))
        place = self._folder / f"{tar.xxh3_128[:NAME_LENGTH]}.tar"
        place.take(self._staged, durable=True)
        place.with_suffix(".idx").write(index, durable=True)
        self.close()
        for fate in self._fates:
            fate["shard"] = place.name
        return TarShard(
            place.name, self._split, len(self._writer), tar, StoredFile(len(index), checksum(BytesIO(index)))
        )
