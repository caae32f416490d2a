"""Reads the evaluation sets, and stores their n-grams beside the signals that come from them."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from data_pipeline.config.curation import Decontaminate, EvaluationSet, PersonalData
from data_pipeline.curation.contamination import Passages, wordings
from data_pipeline.curation.personal_data import without_addresses
from data_pipeline.curation.shingles import shingles
from data_pipeline.errors import UserError, file_and_line
from data_pipeline.readers.listing import RawFile, is_unchanged, list_source
from data_pipeline.readers.whole_records import read_whole
from data_pipeline.stages.curation.inputs import naming
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, write_table

log = logging.getLogger(__name__)

PASSAGES, RECORDS = "passages.parquet", "records.parquet"


class _Record(NamedTuple):
    set: str
    place: str
    hashes: np.ndarray


def store_passages(folder: Place, settings: Decontaminate, personal: PersonalData | None, output: str) -> None:
    if (folder / PASSAGES).size() and (folder / RECORDS).size():
        return
    records: list[_Record] = []
    for evaluation in sorted(settings.paths, key=lambda each: each.label):
        with naming(evaluation):
            records += _read_set(evaluation, settings.words, personal, output)
    sets, places, hashes = zip(*records, strict=True)
    counts = np.array([len(each) for each in hashes])
    distinct, firsts = np.unique(np.concatenate(hashes), return_index=True)
    owners = np.searchsorted(np.cumsum(counts), firsts, "right")
    write_table(folder / RECORDS, pa.table({"set": sets, "place": places, "is_short": counts == 0}))
    write_table(folder / PASSAGES, pa.table({"hash": distinct, "record": owners}))


@lru_cache(maxsize=1)
def passages_in(folder: Place) -> Passages:
    return Passages(*read_arrays(folder / PASSAGES, "hash", "record"))


def evaluation_records(folder: Place) -> pa.Table:
    """The `set` and `place` of each, and whether it `is_short` of the words that a match needs."""
    return read_table(folder / RECORDS)


def _read_set(evaluation: EvaluationSet, words: int, personal: PersonalData | None, output: str) -> list[_Record]:
    listing = list_source(evaluation, output=output)
    for name, why in listing.skipped.items():
        log.warning("In the evaluation set '%s', %s is not read (%s)", evaluation.label, name, why)
    records, unseen = [], set(evaluation.fields)
    found = (record for file in listing.files for record in _read_file(evaluation, file))
    for name, place, texts in islice(found, evaluation.limit):
        text = " ".join(texts)  # So that a short question and its answer can match together.
        if personal:  # The documents have lost their addresses.
            text, _ = without_addresses(text, personal)
        records.append(_Record(name, place, shingles(text, words)))
        unseen -= set(compress(evaluation.fields, texts))
    if unseen:
        raise UserError(f"it has no record with text in the field '{min(unseen)}'. Check its `fields`")
    if not any(len(record.hashes) for record in records):
        raise UserError(f"it has no record with {words} words, so nothing could match. Lower decontaminate.words")
    return records


def _read_file(evaluation: EvaluationSet, file: RawFile) -> Iterator[tuple[str, str, list[str]]]:
    """Each record's set, place and wordings. A file is a set of its own, since one folder often holds them all."""
    is_named = evaluation.dataset or (evaluation.path or "").endswith(file.name)
    name = evaluation.label if is_named else f"{evaluation.label}/{file.name}".lstrip("/")
    origin, has_text = f"{name}/{file.name}" if evaluation.dataset else name, set()
    for record in read_whole(evaluation, file):
        place = file_and_line(origin, record.row, record.line)
        if record.problem:
            raise UserError(f"{place}: {record.problem}")
        yield name, place, (texts := wordings(record.fields, evaluation.fields))
        has_text.add(any(texts))
    if not is_unchanged(evaluation, file):
        raise UserError(f"{file.name} changed while it was being read. Run again once it is complete.")
    if evaluation.fields and has_text == {False}:
        raise UserError(f"{file.name} has no text in {', '.join(evaluation.fields)}. Check `fields`, or `exclude` it")
