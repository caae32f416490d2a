"""`documents.parquet`: a row for each record read, with all that is known of it."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.selection.reasons import CURATION, LABELS, Reason
from data_pipeline.stages.text.columns import Columns, scores_of, side_by_side
from data_pipeline.stages.text.ingest import marks_of, records_of
from data_pipeline.stages.text.score import SCORES
from data_pipeline.store.place import Place
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import read_groups, write_tables

DOCUMENTS = pa.schema(
    [
        ("file", pa.string()),
        ("row", pa.int64()),
        ("line", pa.int64()),
        ("id", pa.string()),
        ("bytes", pa.int32()),
        ("tokens", pa.int32()),
        *SCORES,
        ("drop_reason", pa.string()),
        ("problem", pa.string()),
        ("duplicate_of", pa.int64()),
        ("position", pa.int64()),
        ("key", pa.uint64()),
    ]
)
"""Curation's signals and the fields that rules look at follow these."""
POSITIONS = pa.schema([("record", pa.int64()), ("position", pa.int64())])


def write_documents(place: Place, columns: Columns, reasons: Place, order: Iterator[np.ndarray], records: int) -> None:
    """`order` gives the kept records' numbers, by position."""
    positions = by_row_group(_numbered(order), POSITIONS, records, place.staging)
    groups = _groups(columns, reasons, positions)
    first = next(groups)
    write_tables(place, first.schema, chain([first], groups), durable=True)


def _numbered(order: Iterator[np.ndarray]) -> Iterator[pa.Table]:
    start = 0
    for records in order:
        yield pa.table([records, np.arange(start, start := start + len(records))], schema=POSITIONS)


def _groups(columns: Columns, reasons: Place, positions: Iterator[pa.Table]) -> Iterator[pa.Table]:
    build, corpus = columns.build, columns.files.corpus
    stored = side_by_side(
        *([read_groups(columns.curated)] if columns.curated else []),
        *columns.field_streams(),
        *([read_groups(scores_of(build, columns.scores.fingerprint))] if columns.scores else []),
        read_groups(records_of(build, corpus), ["file", "row", "line", "id", "bytes", "problem"]),
        read_groups(marks_of(build, corpus), ["first", "key"]),
        read_groups(reasons),  # Last, so that its `reason` stands in place of curation's.
    )
    for documents, group, placed in zip(columns.blocks(), stored, positions, strict=True):
        found = {field.name: pa.nulls(len(group), field.type) for field in SCORES}
        found |= dict(zip(group.column_names, group.columns, strict=True))
        reason, position = found.pop("reason").to_numpy(), np.full(len(group), -1)
        position[placed["record"].to_numpy()] = placed["position"].to_numpy()
        found |= {
            "tokens": documents.tokens,
            "drop_reason": pa.array(LABELS, pa.string()).take(reason),
            "duplicate_of": pc.if_else(documents.reasons == Reason.DUPLICATE, found.pop("first"), None),
            "position": pa.array(position, mask=position < 0),
        }
        table = pa.table([found.pop(name) for name in DOCUMENTS.names], schema=DOCUMENTS)
        if "detail" in found:
            table = table.append_column("drop_detail", pc.if_else(np.isin(reason, CURATION), found.pop("detail"), None))
        for name, column in found.items():
            table = table.append_column(name, column)
        yield table
