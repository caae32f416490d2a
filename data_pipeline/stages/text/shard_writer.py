"""A worker's share of reading: one part of one raw file, stored as text shards."""

import json
import time
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.config.curation import PersonalData
from data_pipeline.config.reading import Reading
from data_pipeline.curation.personal_data import anonymous_records, without_addresses
from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.readers.listing import is_unchanged
from data_pipeline.readers.reader import FilePart, read
from data_pipeline.readers.records import Batch
from data_pipeline.selection.reasons import Fault
from data_pipeline.stages.text.results import Shard
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import column_digests, read_table, write_table

HASH = pa.binary(16)
SECONDS_BETWEEN_RECEIPTS = 10
FIELDS_SHOWN = 30


class _Progress(msgspec.Struct):
    """Lets a killed run's successor carry on from here."""

    shards: list[Shard]
    finished: bool


@dataclass(frozen=True)
class ReadTask:
    source: Reading
    part: FilePart
    key: str
    limit: int | None
    text: Place
    receipts: Place
    personal_data: PersonalData | None = None


def store_part(task: ReadTask) -> list[Shard]:
    place = task.receipts / f"{fingerprint(task.key, task.part.start, task.part.stop)}.json"
    receipt = load_manifest(place, _Progress) or _Progress([], finished=False)
    if receipt.finished:
        return receipt.shards
    shards, saved = receipt.shards, time.monotonic()
    try:
        batches = read(task.source, task.part, skip=len(shards))
        while (room := _room(task.limit, shards)) != 0 and (batch := next(batches, None)):
            shards.append(_store_shard(batch, room, task))
            if time.monotonic() - saved > SECONDS_BETWEEN_RECEIPTS:
                save_manifest(place, receipt)
                saved = time.monotonic()
    except UserError as error:
        _check_unchanged(task)  # The likelier cause, if it applies.
        if task.personal_data:  # The message may quote a row.
            raise UserError(without_addresses(str(error), task.personal_data)[0]) from None
        raise
    _check_unchanged(task)
    return save_manifest(place, _Progress(shards, finished=True)).shards


def _room(limit: int | None, shards: list[Shard]) -> int | None:
    return None if limit is None else limit - sum(shard.rows for shard in shards)


def _check_unchanged(task: ReadTask) -> None:
    if not is_unchanged(task.source, task.part.file):
        raise UserError(
            f"{task.part.file.name} in {task.source.path or task.source.dataset} changed while it was being read. "
            "Run again once it is complete."
        )


def _store_shard(batch: Batch, room: int | None, task: ReadTask) -> Shard:
    records = batch.table[:room]
    if not len(records):
        return Shard("", 0, batch.lines, 0, 0)
    if task.personal_data:
        records = anonymous_records(records, task.personal_data)
    text = records["text"].fill_null("")
    utf8 = Ragged.from_arrow(text, np.uint8)
    content, edges = utf8.values.data, utf8.offsets.tolist()
    hashes = b"".join(
        [xxhash.xxh3_128_digest(content[a:b]) for a, b in zip(edges, islice(edges, 1, None), strict=False)]
    )

    faults = np.zeros(len(records), np.uint8)
    faults[(utf8.lengths == 0) | pc.utf8_is_space(text).to_numpy()] = Fault.EMPTY
    faults[records["text"].is_null().to_numpy()] = Fault.NO_TEXT_FIELD
    faults[records["problem"].is_valid().to_numpy()] = Fault.UNREADABLE

    table = (
        records.append_column("hash", pa.Array.from_buffers(HASH, len(records), [None, pa.py_buffer(hashes)]))
        .append_column("bytes", pa.array(utf8.lengths, pa.int32()))
        .append_column("fault", pa.array(faults))
    )
    name = fingerprint(column_digests(table.drop_columns("text")))  # The hashes stand for the text.
    write_table(task.text / f"{name}.parquet", table)
    return Shard(name, len(records), batch.lines, len(content), batch.repaired)


def fields_in(text: Place) -> list[str]:
    """The names of the fields, beside the text and the id, that a stored shard's first records have."""
    metas = read_table(text, ["meta"])["meta"].drop_null()[:100].to_pylist()
    return list(dict.fromkeys(key for meta in metas for key in json.loads(meta)))


def listed(fields: list[str]) -> str:
    return ", ".join(fields[:FIELDS_SHOWN]) or "none"
