"""Pairs the annotation files' records with their media, and cuts them into parts. No media is opened."""

import posixpath
from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.multimodal.annotations import MediaFinder, read_annotations
from data_pipeline.multimodal.samples import MediaRecord
from data_pipeline.multimodal.sharding import PART_BYTES
from data_pipeline.multimodal.splits import split_named_in
from data_pipeline.multimodal.summaries import MediaPart, Pairing
from data_pipeline.progress import counted, some
from data_pipeline.stages.multimodal.source import MediaContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.tables import write_table

PART_RECORDS = 5_000


def pair_records(context: MediaContext) -> Pairing:
    listing, finder = context.listing, MediaFinder(context.source, context.listing)
    stored, parts = set((context.work / "records").names()), []
    with context.track("pairing", 0, "records") as meter:
        for file in listing.files:
            if file.format == "tar":
                parts.append(MediaPart(fingerprint(context.reader, file.name, file.stamp), file.name, file.size))
                continue
            for records, size in _runs(read_annotations(context.source, file, finder)):
                key = fingerprint(context.reader, file.name, [record.decode() for record in records])
                if f"{key}.parquet" not in stored:
                    table = pa.table({"record": pa.array(records, pa.large_binary())})
                    write_table(context.work / "records" / f"{key}.parquet", table)
                parts.append(MediaPart(key, file.name, size))
                meter.advance(len(records))
    _refuse_training_on_held_out(context, finder.unnamed)
    stamps = {file.name: file.stamp for file in listing.files}
    name = fingerprint([part.key for part in parts])
    notices = _notices(context, finder.unnamed)
    return Pairing(context.raw_state, name, parts, stamps, len(listing.media), fingerprint(listing.skipped), notices)


def _runs(records: Iterable[MediaRecord]) -> Iterator[tuple[list[bytes], int]]:
    """Runs of records as JSON, each with its size. Appending to a file moves no earlier boundary."""
    run, size = [], 0
    for record in records:
        run.append(msgspec.json.encode(record))
        size += len(run[-1]) + sum(media.size for media in record.media)
        if size >= PART_BYTES or len(run) == PART_RECORDS:
            yield run, size
            run, size = [], 0
    if run:
        yield run, size


def _notices(context: MediaContext, unnamed: set[str]) -> list[str]:
    """Where the dataset differs from what the user may expect of the folder."""
    notices = []
    if skipped := [f"{name} ({why})" for name, why in context.listing.skipped.items()]:
        notices.append(f"{counted(len(skipped), 'file')} not read: {some(skipped)}")
    if unnamed:
        notices.append(f"{counted(len(unnamed), 'media file')} that no record names: {some(sorted(unnamed))}")
    return notices


def _refuse_training_on_held_out(context: MediaContext, unnamed: set[str]) -> None:
    """Files that are named for validation or testing go into training only if `split` is set so."""
    paths = [file.name for file in context.listing.files]
    if not all(map(split_named_in, paths)):
        paths += sorted({f"{posixpath.dirname(name)}/" for name in context.listing.media.keys() - unnamed})
    held_out = [path for path in paths if split_named_in(path) in ("val", "test")]
    if held_out and "split" not in context.source.model_fields_set:
        raise UserError(
            f"These are named as held out, and would be trained on: {some(held_out)}. Set sources.{context.name}.split "
            "to `folders` to hold them out, or to 1 to train on them; or `exclude` them."
        )
