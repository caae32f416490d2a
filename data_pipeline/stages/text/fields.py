"""Numbers that came with the records, such as a classifier's score, as a narrow table for each shard and field."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.execution.shards import map_shards
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.curation.signals import missing_signals, signal_groups
from data_pipeline.stages.results import Files
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_table, write_table

FIELDS_SHOWN = 30


@dataclass(frozen=True)
class _Task:
    text: Place
    folders: dict[str, Place]


def field_folder(build: Build, field: str) -> Place:
    return build.work / "fields" / fingerprint(VERSIONS["read"], field)


def store_fields(build: Build, files: Files, fields: list[str]) -> None:
    if not (missing := missing_signals(files, {field: field_folder(build, field) for field in fields})):
        return
    sizes = {placed.shard.id: placed.shard.text_bytes for placed in files.shards()}
    tasks = [_Task(build.text_of(shard), lacking) for shard, lacking in missing.items()]
    with build.track("reading fields", len(tasks), "shards") as meter:
        for _ in map_shards(_store_shard, tasks, [sizes[shard] for shard in missing], build.workers):
            meter.advance(1)


def field_groups(build: Build, files: Files, field: str) -> Iterator[pa.ChunkedArray]:
    """Null where a record has no number there."""
    return (group["value"] for group in signal_groups(files, field_folder(build, field)))


def fields_in(text: Place) -> list[str]:
    """Those of a shard's first records."""
    metas = read_table(text, ["meta"])["meta"].drop_null()[:100].to_pylist()
    return list(dict.fromkeys(key for meta in metas for key in json.loads(meta)))


def listed(fields: list[str]) -> str:
    return ", ".join(fields[:FIELDS_SHOWN]) or "none"


def _store_shard(task: _Task) -> None:
    metas = read_table(task.text, ["meta"])["meta"].fill_null("{}").to_pylist()
    rows = [[_number(record, field) for field in task.folders] for record in map(msgspec.json.decode, metas)]
    for folder, values in zip(task.folders.values(), np.array(rows).T, strict=True):
        write_table(folder / task.text.name, pa.table({"value": pa.array(values, mask=~np.isfinite(values))}))


def _number(record: Any, field: str) -> float:
    """`a.b` reaches into a nested field. A number may be written as text, as it is in CSV."""
    try:
        for key in [field] if field in record else field.split("."):
            record = record[key]
        return float(record)
    except (KeyError, TypeError, ValueError, OverflowError):
        return math.nan
