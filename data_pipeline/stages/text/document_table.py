"""`documents.parquet`: a row for each record read, with all that is known of it."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.sampling import LAST_ROUND, LATER_ROUNDS, Sampling
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import Fault, named
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.sample import Select
from data_pipeline.stages.text.score import SCORES
from data_pipeline.store.place import Place
from data_pipeline.store.spill import by_row_group
from data_pipeline.store.tables import side_by_side, write_stream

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
"""The columns of further steps follow these."""
_OF_MARKS = ("file", "row", "line", "id", "bytes", "problem", "key")
POSITIONS = pa.schema([("record", pa.int64()), ("position", pa.int64())])


def write_documents(place: Place, select: Select, order: Iterator[np.ndarray]) -> None:
    """`order` gives the kept records' numbers, by position."""
    positions = by_row_group(_numbered(order), POSITIONS, select.ensure().read, place.staging)
    groups, rounds = _groups(select, positions), select.context.sampling.rounds
    if any(rounds.values()):
        groups = map(_with_last_round, groups, *(select.columns.before(round_).screened()() for round_ in LATER_ROUNDS))
        # pandas makes this the table's `attrs`, from which `try_rules` knows the order of the rules.
        groups = (group.replace_schema_metadata({"PANDAS_ATTRS": json.dumps({"rounds": rounds})}) for group in groups)
    write_stream(place, groups)


def _with_last_round(group: pa.Table, *screened: Documents) -> pa.Table:
    return group.append_column(LAST_ROUND, [1 + np.sum([documents.kept for documents in screened], 0, np.int8)])


def _numbered(order: Iterator[np.ndarray]) -> Iterator[pa.Table]:
    start = 0
    for records in order:
        yield pa.table([records, np.arange(start, start := start + len(records))], schema=POSITIONS)


def _groups(select: Select, positions: Iterator[pa.Table]) -> Iterator[pa.Table]:
    columns, names = select.columns, select.ensure().reasons
    blocks = Columns(columns.duplicate_marks, columns.tokens).blocks(Sampling())()
    records = side_by_side(columns.duplicate_marks.groups([*_OF_MARKS, "first"]), select.groups())
    steps = (step.groups() for step in columns.steps if step.gives or step.reasons)
    for documents, group, placed, *step_groups in zip(blocks, records, positions, *steps, strict=True):
        position, reason = np.full(len(group), -1), named(group["reason"].to_numpy(), names)
        position[placed["record"].to_numpy()] = placed["position"].to_numpy()
        table = {field.name: pa.nulls(len(group), field.type) for field in DOCUMENTS}
        table |= {name: group[name] for name in _OF_MARKS} | {
            "tokens": pa.array(documents.tokens, pa.int32()),
            DROP_REASON: reason,
            "duplicate_of": pc.if_else(documents.reasons == Fault.DUPLICATE, group["first"], None),
            "position": pa.array(position, mask=position < 0),
        }
        # Of several steps that drop a record for one reason, the first gives the detail.
        for verdicts in (judged for judged in reversed(step_groups) if DROP_DETAIL in judged.column_names):
            applies = pc.equal(verdicts[DROP_REASON], reason).fill_null(False)
            table[DROP_DETAIL] = pc.if_else(applies, verdicts[DROP_DETAIL], table.get(DROP_DETAIL))
        for added in step_groups:
            table |= {name: added[name] for name in added.column_names if name not in (DROP_REASON, DROP_DETAIL)}
        yield pa.table(table)
