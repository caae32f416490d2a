"""Writes the kept documents in shuffled order, reads them back, and only then publishes them."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import BLOCK_ROWS, IndexWriter, parse_index, read_sequences
from data_pipeline.formats.published import Dataset
from data_pipeline.formats.ragged import Ragged
from data_pipeline.progress import counted
from data_pipeline.reports.page import SourcePage
from data_pipeline.selection.hashing import in_random_order
from data_pipeline.selection.reasons import KEPT
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.dataset import SourceDataset
from data_pipeline.stages.provenance import differences, without_new_defaults
from data_pipeline.stages.publication import Check
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.document_table import write_documents
from data_pipeline.stages.text.sample import Select
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.text.tokenizers import Framing, framing
from data_pipeline.stages.verify import check_accounting, check_index, stored_file
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import in_pieces, read_tables, side_by_side, stored_digests

log = logging.getLogger(__name__)

INDEXED_DATASET = Asset(
    "indexed_dataset",
    "The kept documents, shuffled, as Megatron's .bin and .idx, with a table of every record's fate.",
    "indexing",
    "megatron",
    in_report=True,
)
TOKEN_FILES, DOCUMENTS_FILE, SELECTION_FILE = ("tokens.bin", "tokens.idx"), "documents.parquet", "selection.json"
SECTIONS_RECORDED = ("tokenizer", "scoring", "sampling", "signals", "curation")
# Beside its ids, a document takes this much in the shuffle.
BYTES_PER_ROW = 48


class WriteDataset(SourceDataset[Dataset]):
    """A version is named by what it holds, so a change that alters nothing in it publishes nothing new."""

    summary_type, asset = Dataset, INDEXED_DATASET
    context: TextContext
    checks = {  # noqa: RUF012
        "accounting": Check(str(check_accounting.__doc__), check_accounting),
        "index": Check(str(check_index.__doc__), check_index),
    }

    def __init__(self, select: Select) -> None:
        super().__init__(select.context, select)
        self.select = select

    def run(self, name: str) -> Dataset:
        context, selection = self.context, self.select.ensure()
        with tempfile.TemporaryDirectory(dir=context.output.staging) as scratch:
            staged = replace(open_output(scratch), staging=context.output.staging)
            _write_files(self.select, staged)
            dataset = self._describe(staged)
            if (current := context.published()) and self._holds_the_same(current, dataset, staged):
                log.info("%s: the published dataset holds the same, and stays", context.name)
                return current
            for path in dataset.files:
                (context.root / path).take(Path(scratch, path.rpartition("/")[2]), durable=True)
        log.info("%s: kept %s of %s", context.name, f"{selection.kept:,}", counted(selection.read, "record"))
        return self.seal(dataset)

    def accept(self, name: str, dataset: Dataset) -> Dataset:
        context = self.context
        tokenizer = context.output / self.select.columns.tokens.tokenizer.path
        if context.root != context.output:  # Each publication opens like an output folder.
            (context.root / dataset.tokenizer).update(tokenizer.read() or b"")
        commit = {"commit": context.listing.files[0].stamp} if context.listing.pinned else {}
        return super().accept(name, msgspec.structs.replace(dataset, reading=context.source.stated() | commit))

    def objections(self, dataset: Dataset) -> list[str]:
        too_many = dataset.dropped.get("unreadable", 0) / dataset.read > self.context.source.max_unreadable
        return ["more of its records are unreadable than max_unreadable allows"] if too_many else []

    def forecast(self) -> str:
        return "write and publish"

    def shown(self, dataset: Dataset) -> tuple[str, Place]:
        return "Dataset", self.context.root / dataset.prefix

    def facts(self, dataset: Dataset) -> dict[str, Any]:
        facts = {"dagster/row_count": dataset.kept, "tokens": dataset.tokens, "dtype": dataset.dtype}
        return facts | {
            "prefix": self.context.root / dataset.prefix,
            "documents": self.context.root / dataset.documents,
        }

    def report_section(self, dataset: Dataset) -> SourcePage | None:
        selection, last = (
            load_manifest(self.context.root / dataset.folder / SELECTION_FILE, Selection),
            self.context.last_read(),
        )
        return (
            SourcePage(dataset, selection, last.skipped if last else {}, self.select.columns.meanings)
            if selection
            else None
        )

    def _describe(self, staged: Place) -> Dataset:
        context, selection, frame = self.context, self.select.ensure(), framing(self.context)
        tokenizer, corpus = self.select.columns.tokens.tokenizer, self.select.read.ensure().corpus
        files = {name: stored for name in staged.names() if (stored := stored_file(staged / name))}
        settings = {name: section for name, section in self.settings_used().items() if name in SECTIONS_RECORDED}
        version = fingerprint(context.name, corpus, settings, files)
        folder = f"{context.name}/datasets/{version}"
        return Dataset(
            source=context.name,
            fingerprint=version,
            corpus=corpus,
            prefix=f"{folder}/tokens",
            documents=f"{folder}/{DOCUMENTS_FILE}",
            read=selection.read,
            kept=selection.kept,
            tokens=selection.tokens,
            dropped=selection.dropped,
            dtype=tokenizer.spec.dtype,
            vocab_size=tokenizer.spec.vocab_size,
            bos_id=frame.bos,
            eod_id=frame.eod,
            tokenizer=tokenizer.path,
            precision=self.select.scores.ensure().precision,
            settings=settings,
            files={f"{folder}/{name}": stored for name, stored in files.items()},
        )

    def _holds_the_same(self, current: Dataset, new: Dataset, staged: Place) -> bool:
        """Another release may add plots, columns and settings. That is no reason to move a trainer's path."""
        settings = without_new_defaults(new.settings, self.settings_used(defaults=False), current.settings)
        if (current.source, current.corpus) != (new.source, new.corpus) or any(differences(current.settings, settings)):
            return False
        if any(current.files[f"{current.folder}/{name}"] != new.files[f"{new.folder}/{name}"] for name in TOKEN_FILES):
            return False
        if not self.is_whole(current) or self.verify(current):
            return False
        then, now = stored_digests(self.context.root / current.documents), stored_digests(staged / DOCUMENTS_FILE)
        for digests in then:  # It follows from the loss, and its last bit from the CPU that took the exponential.
            del digests["perplexity"]
        return len(then) == len(now) and all(old.items() <= new.items() for old, new in zip(then, now, strict=True))


def _write_files(select: Select, staged: Place) -> None:
    """`staged` is an empty local folder."""
    context, selection, spec = select.context, select.ensure(), select.columns.tokens.tokenizer.spec
    dtype, frame, sums = np.dtype(spec.dtype), framing(context), xxhash.xxh3_128()
    size = selection.tokens * dtype.itemsize + selection.kept * BYTES_PER_ROW
    runs = in_random_order(_kept(select, dtype, frame), size, context.sampling.seed, "order", staged.staging)
    bin_file, idx_file = (Path(staged.path, name) for name in TOKEN_FILES)
    with tempfile.TemporaryFile(dir=staged.staging) as order:
        with (
            context.track("indexing", selection.tokens, "tokens") as meter,
            IndexWriter(dtype, bin_file.parent.parent) as index,
            bin_file.open("wb") as tokens,
            idx_file.open("wb") as stream,
        ):
            for run in runs:
                sequences = Ragged.from_arrow(run["ids"], dtype)
                if (largest := sequences.values.max()) >= spec.vocab_size:
                    raise UserError(f"The dataset was not published: the id {largest} is not in the vocabulary.")
                tokens.write(sequences.values.data)
                index.add(sequences.lengths)
                order.write(run["record"].to_numpy().data)
                sums.update(run["sum"].to_numpy().data)
                meter.advance(len(sequences.values))
            index.write(stream)
        _read_back(bin_file, idx_file, selection, sums.digest(), frame.eod)
        order.seek(0)
        write_documents(staged / DOCUMENTS_FILE, select, _numbers(order))
    # Its own fingerprint depends on other sources' files, which need not change the dataset.
    (staged / SELECTION_FILE).write(encode_manifest(msgspec.structs.replace(selection, fingerprint="")))


def _kept(select: Select, dtype: np.dtype, frame: Framing) -> Iterator[pa.Table]:
    """Each shard's kept documents: their `key`, `record`, framed `ids`, and the `sum` that those must read back to."""
    shards = list(select.read.ensure().shards())
    before, after, nothing = (
        pa.scalar(np.array(ids, dtype).tobytes(), pa.large_binary())
        for ids in ([] if frame.bos is None else [frame.bos], [frame.eod], [])
    )
    narrow = side_by_side(select.groups(), select.columns.duplicate_marks.groups(["key"]))
    fates = in_pieces(narrow, (placed.shard.rows for placed in shards))
    tables = read_tables((select.columns.tokens.ids_of(placed.shard.id) for placed in shards), ["ids"])
    for placed, fate, table in zip(shards, fates, tables, strict=True):
        if len(rows := np.flatnonzero(kept := fate["reason"].to_numpy() == KEPT)):
            ids = pc.binary_join_element_wise(before, table["ids"].filter(kept), after, nothing)
            sums = Ragged.from_arrow(ids, dtype).sums()
            yield pa.table(
                {"key": fate["key"].take(rows), "record": placed.first_record + rows, "ids": ids, "sum": sums}
            )


def _read_back(bin_file: Path, idx_file: Path, selection: Selection, sums: bytes, eod: int) -> None:
    """Through the index as written, every document must be at its position, with the ids that it had in its shard."""
    index, hasher = parse_index(open_output(str(idx_file)).mapped() or b""), xxhash.xxh3_128()
    sound = (len(index.lengths), index.tokens) == (selection.kept, selection.tokens)
    with bin_file.open("rb") as stream:
        for sequences in read_sequences(stream, index) if index.bin_size == bin_file.stat().st_size else ():
            hasher.update(sequences.sums().data)
            sound &= bool((sequences.values[sequences.offsets[1:] - 1] == eod).all())
    if not sound or hasher.digest() != sums:
        raise UserError(
            f"The dataset did not read back as written, and was not published. Check the disk of {bin_file}."
        )


def _numbers(stream: BinaryIO) -> Iterator[np.ndarray]:
    while content := stream.read(8 * BLOCK_ROWS):
        yield np.frombuffer(content, np.int64)
