"""Finds the documents that share a passage with an evaluation set."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from data_pipeline.config.curation import Decontaminate, EvaluationSet, PersonalData
from data_pipeline.curation.personal_data import without_addresses
from data_pipeline.errors import UserError, file_and_line
from data_pipeline.readers.listing import RawFile, is_on_hub, is_unchanged, list_source, origin_of
from data_pipeline.readers.remote import is_url
from data_pipeline.readers.whole_records import read_whole
from data_pipeline.stages.curation.signals import CURATED_CORPUS, texts_of
from data_pipeline.stages.text.column_steps import Measure, ShardStep
from data_pipeline.stages.text.results import PlacedShard
from data_pipeline.store.fingerprint import checksum, fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, write_table

if TYPE_CHECKING:
    from data_pipeline.curation.contamination import Passages

log = logging.getLogger(__name__)

PASSAGES, RECORDS = "passages.parquet", "records.parquet"


class _Passage(NamedTuple):
    set: str
    place: str
    hashes: np.ndarray


class FindPassages(ShardStep):
    """Gives each record the first `evaluation_record` that it quotes. Their n-grams are stored beside the shards."""

    name, asset = "evaluation passages", CURATED_CORPUS

    def key(self) -> dict[str, Any]:
        personal = {"personal_data": kinds} if (kinds := self.context.curation.personal_data) else {}
        return {"curation": {"decontaminate": {"paths": self._states, "words": self._settings.words}} | personal}

    def measurer(self) -> Measure:
        self._store_passages()
        return partial(_quoted, self.folder, self._settings.words)

    def evaluation_records(self) -> pa.Table:
        """The `set` and `place` of each, and whether it `is_short` of the words that a match needs."""
        self._store_passages()
        _passages_in.cache_clear()
        return read_table(self.folder / RECORDS)

    @property
    def _settings(self) -> Decontaminate:
        assert self.context.curation.decontaminate
        return self.context.curation.decontaminate

    @cached_property
    def _states(self) -> dict[str, str]:
        return {entry.label: _state(entry, self.context.settings.output) for entry in self._settings.paths}

    def _store_passages(self) -> None:
        if (self.folder / PASSAGES).size() and (self.folder / RECORDS).size():
            return
        records: list[_Passage] = []
        personal, output = self.context.curation.personal_data, self.context.settings.output
        for evaluation in sorted(self._settings.paths, key=lambda evaluation: evaluation.label):
            with _naming(evaluation):
                records += _read_set(evaluation, self._settings.words, personal, output)
            if _state(evaluation, output) != self._states[evaluation.label]:
                raise UserError(f"The evaluation set '{evaluation.label}' changed during the run. Run again.")
        sets, places, hashes = zip(*records, strict=True)
        counts = np.array([len(of_record) for of_record in hashes])
        distinct, firsts = np.unique(np.concatenate(hashes), return_index=True)
        owners = np.searchsorted(np.cumsum(counts), firsts, "right")
        write_table(self.folder / RECORDS, pa.table({"set": sets, "place": places, "is_short": counts == 0}))
        write_table(self.folder / PASSAGES, pa.table({"hash": distinct, "record": owners}))


def _quoted(folder: Place, words: int, shard: pa.Table, _: PlacedShard) -> pa.Table:
    return pa.table({"evaluation_record": _passages_in(folder).found_in(texts_of(shard), words)})


@lru_cache(maxsize=1)
def _passages_in(folder: Place) -> "Passages":
    from data_pipeline.curation.contamination import Passages  # It loads numba, as `shingles` does.

    return Passages(*read_arrays(folder / PASSAGES, "hash", "record"))


@contextmanager
def _naming(evaluation: EvaluationSet) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"The evaluation set '{evaluation.label}' in decontaminate.paths: {error}") from error


def _state(evaluation: EvaluationSet, output: str) -> str:
    """A name that changes whenever its records may."""
    if is_on_hub(evaluation):  # Like a source, it is not looked up again until its settings change.
        return fingerprint(evaluation.model_dump(mode="json", exclude_defaults=True))
    settings = evaluation.model_dump(mode="json", exclude={"path", "dataset"}, exclude_defaults=True)
    is_local = not is_url(origin_of(evaluation))
    with _naming(evaluation):
        files = list_source(evaluation, output=output).files
        return fingerprint(settings, [(f.name, _content(f) if is_local and f.location else f.stamp) for f in files])


@lru_cache(maxsize=10_000)
def _content(file: RawFile) -> str:
    """Evaluation sets are small, and one that is only touched or checked out again should rebuild nothing."""
    try:
        with open(file.location, "rb") as stream:
            return checksum(stream)
    except OSError as error:
        raise UserError(f"{file.name}: cannot be read: {error.strerror}") from error


def _read_set(evaluation: EvaluationSet, words: int, personal: PersonalData | None, output: str) -> list[_Passage]:
    from data_pipeline.curation.shingles import shingles

    listing = list_source(evaluation, output=output)
    for name, why in listing.skipped.items():
        log.warning("In the evaluation set '%s', %s is not read (%s)", evaluation.label, name, why)
    records, unseen = [], set(evaluation.fields)
    in_files = (record for file in listing.files for record in _read_file(evaluation, file))
    for name, place, texts in islice(in_files, evaluation.limit):
        text = " ".join(texts)  # So that a short question and its answer can match together.
        if personal:  # The documents have lost their addresses.
            text, _ = without_addresses(text, personal)
        records.append(_Passage(name, place, shingles(text, words)))
        unseen -= set(compress(evaluation.fields, texts))
    if unseen:
        raise UserError(f"it has no record with text in the field '{min(unseen)}'. Check its `fields`")
    if not any(len(record.hashes) for record in records):
        raise UserError(f"it has no record with {words} words, so nothing could match. Lower decontaminate.words")
    return records


def _read_file(evaluation: EvaluationSet, file: RawFile) -> Iterator[tuple[str, str, list[str]]]:
    """Each record's set, place and wordings. A file is a set of its own, since one folder often holds them all."""
    from data_pipeline.curation.contamination import wordings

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
