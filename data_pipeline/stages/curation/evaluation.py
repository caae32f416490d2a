"""Reads the evaluation sets, and stores their n-grams beside the signals that come from them."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa

from data_pipeline.config.curation import Decontaminate, EvaluationSet
from data_pipeline.curation.contamination import Passages, wording
from data_pipeline.curation.shingles import shingles
from data_pipeline.errors import UserError
from data_pipeline.readers.listing import RawFile, is_unchanged, list_source
from data_pipeline.readers.reader import Part, read
from data_pipeline.stages.curation.inputs import naming
from data_pipeline.stages.ingest import place_of
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, write_table

log = logging.getLogger(__name__)

PASSAGES, RECORDS = "passages.parquet", "records.parquet"


def store_passages(folder: Place, settings: Decontaminate, output: str) -> None:
    if (folder / PASSAGES).size() and (folder / RECORDS).size():
        return
    records, hashes = [], []
    for evaluation in sorted(settings.paths, key=lambda each: each.label):
        start = len(records)
        with naming(evaluation):
            listing = list_source(evaluation, output=output)
            for name, why in listing.skipped.items():
                log.warning("%s: %s is not read (%s)", evaluation.label, name, why)
            found = (record for file in listing.files for record in _records(evaluation, file))
            for name, place, text in islice(found, evaluation.limit):
                hashes.append(shingles(text, settings.words))
                records.append({"set": name, "place": place, "is_short": not len(hashes[-1])})
            if all(record["is_short"] for record in records[start:]):
                fields = f" in {', '.join(evaluation.fields)}" if evaluation.fields else ""
                raise UserError(
                    f"it has no record with {settings.words} words{fields}, so nothing could match. "
                    "Check its `fields`, or lower decontaminate.words"
                )
    distinct, firsts = np.unique(np.concatenate(hashes), return_index=True)
    owners = np.searchsorted(np.cumsum([len(each) for each in hashes]), firsts, "right")
    write_table(folder / RECORDS, pa.Table.from_pylist(records))
    write_table(folder / PASSAGES, pa.table({"hash": distinct, "record": owners}))


@lru_cache(maxsize=1)
def passages_in(folder: Place) -> Passages:
    return Passages(*read_arrays(folder / PASSAGES, "hash", "record"))


def evaluation_records(folder: Place) -> pa.Table:
    """The `set` and `place` of each, and whether it `is_short` of the words that a match needs."""
    return read_table(folder / RECORDS)


def _records(evaluation: EvaluationSet, file: RawFile) -> Iterator[tuple[str, str, str]]:
    """Each file is a set of its own, since one folder often holds them all."""
    is_named = evaluation.dataset or (evaluation.path or "").endswith(file.name)
    name = evaluation.label if is_named else f"{evaluation.label}/{file.name}".lstrip("/")
    row = lines = 0
    for batch in read(evaluation, Part(file)):
        for record in batch.table.to_pylist():
            place = place_of(
                f"{name}/{file.name}" if evaluation.dataset else name, row, record["line"] and lines + record["line"]
            )
            if record["problem"]:
                raise UserError(f"{place}: {record['problem']}")
            yield name, place, wording(record, evaluation.text_field, evaluation.fields)
            row += 1
        lines += batch.lines
    if not is_unchanged(evaluation, file):
        raise UserError(f"{file.name} changed while it was being read. Run again once it is complete.")
