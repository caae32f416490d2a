"""`raw_media`: pairs the annotation files' records with their media, and cuts them into parts. No media is opened."""

import posixpath
from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa

from data_pipeline.multimodal.annotations import MediaFinder, read_annotations
from data_pipeline.multimodal.samples import Record
from data_pipeline.multimodal.splits import split_named_in
from data_pipeline.progress import counted
from data_pipeline.stages.multimodal.results import Part, Plan
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.status import some
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.tables import write_table

PART_BYTES = 256 << 20
PART_RECORDS = 5_000


def make_plan(build: MediaBuild) -> Plan:
    listing, finder = build.listing, MediaFinder(build.source, build.listing)
    stored, parts = set((build.work / "records").names()), []
    with build.track("pairing", 0, "records") as meter:
        for file in listing.files:
            if file.format == "tar":
                parts.append(Part(fingerprint(build.reader, file.name, file.stamp), file.name, file.size))
                continue
            for records, size in _runs(read_annotations(build.source, file, finder)):
                key = fingerprint(build.reader, file.name, [record.decode() for record in records])
                if f"{key}.parquet" not in stored:
                    table = pa.table({"record": pa.array(records, pa.large_binary())})
                    write_table(build.work / "records" / f"{key}.parquet", table)
                parts.append(Part(key, file.name, size))
                meter.advance(len(records))
    stamps = {file.name: file.stamp for file in listing.files}
    name = fingerprint([part.key for part in parts])
    notices = _notices(build, finder.unnamed)
    return Plan(build.raw_state, name, parts, stamps, len(listing.media), fingerprint(listing.skipped), notices)


def _runs(records: Iterable[Record]) -> Iterator[tuple[list[bytes], int]]:
    """As JSON, with their size. Appending to a file moves no earlier boundary."""
    run, size = [], 0
    for record in records:
        run.append(msgspec.json.encode(record))
        size += len(run[-1]) + sum(media.size for media in record.media)
        if size >= PART_BYTES or len(run) == PART_RECORDS:
            yield run, size
            run, size = [], 0
    if run:
        yield run, size


def _notices(build: MediaBuild, unnamed: set[str]) -> list[str]:
    """Where the dataset differs from what the user may expect of the folder."""
    found = []
    if skipped := [f"{name} ({why})" for name, why in build.listing.skipped.items()]:
        found.append(f"{counted(len(skipped), 'file')} not read: {some(skipped)}")
    if unnamed:
        found.append(f"{counted(len(unnamed), 'media file')} that no record names: {some(sorted(unnamed))}")
    paths = [file.name for file in build.listing.files]
    if not all(map(split_named_in, paths)):
        paths += sorted({f"{posixpath.dirname(name)}/" for name in build.listing.media.keys() - unnamed})
    held_out = [path for path in paths if split_named_in(path) in ("val", "test")]
    if held_out and build.source.split != "folders":
        found.append(f"named as held out, yet read for training: {some(held_out)}; set `split: folders`, or `exclude`")
    return found
