"""`indexed_dataset`: writes the kept documents in shuffled order, reads them back, and only then publishes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import BLOCK_ROWS, IndexWriter, parse_index, read_sequences
from data_pipeline.formats.published import Dataset, StoredFile
from data_pipeline.formats.ragged import Ragged
from data_pipeline.selection.chance import in_random_order
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.text.columns import Columns, side_by_side
from data_pipeline.stages.text.document_table import write_documents
from data_pipeline.stages.text.ingest import marks_of
from data_pipeline.stages.text.sample import reasons_of
from data_pipeline.stages.tokenizers import Framing, framing, training_tokenizer
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.fingerprint import checksum
from data_pipeline.store.manifests import encode_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import in_pieces, read_groups, read_tables

# Beside its ids, a document takes this much in the shuffle.
BYTES_PER_ROW = 48


def write_dataset(columns: Columns, selection: Selection, name: str) -> Dataset:
    build, relative = columns.build, f"{columns.build.name}/datasets/{name}"
    folder, tokenizer, frame = build.root / relative, training_tokenizer(build), framing(build)
    dtype, reasons = np.dtype(tokenizer.spec.dtype), reasons_of(build, selection.fingerprint)
    size = selection.tokens * dtype.itemsize + selection.kept * BYTES_PER_ROW
    runs = in_random_order(_kept(columns, reasons, dtype, frame), size, build.sampling.seed, "order", folder.staging)

    stored, sums = {}, xxhash.xxh3_128()
    with folder.scratch() as bin_file, folder.scratch() as idx_file, folder.scratch() as order_file:
        with (
            build.track("indexing", selection.tokens, "tokens") as meter,
            IndexWriter(dtype, bin_file.parent) as index,
            bin_file.open("wb") as tokens,
            idx_file.open("wb") as stream,
            order_file.open("wb") as order,
        ):
            for run in runs:
                sequences = Ragged.from_arrow(run["ids"], dtype)
                if (largest := sequences.values.max()) >= tokenizer.spec.vocab_size:
                    raise UserError(f"The dataset was not published: the id {largest} is not in the vocabulary.")
                tokens.write(sequences.values.data)
                index.add(sequences.lengths)
                order.write(run["record"].to_numpy().data)
                sums.update(run["sum"].to_numpy().data)
                meter.advance(len(sequences.values))
            index.write(stream)
        _read_back(bin_file, idx_file, selection, sums.digest(), frame.eod)
        stored["tokens.bin"] = _publish(bin_file, folder / "tokens.bin")
        stored["tokens.idx"] = _publish(idx_file, folder / "tokens.idx")
        with order_file.open("rb") as written:
            write_documents(folder / "documents.parquet", columns, reasons, _numbers(written), selection.read)
    (folder / "selection.json").write(encode_manifest(selection), durable=True)
    stored |= {name: file for name in ("documents.parquet", "selection.json") if (file := stored_file(folder / name))}
    return Dataset(
        source=build.name,
        fingerprint=name,
        corpus=columns.files.corpus,
        prefix=f"{relative}/tokens",
        documents=f"{relative}/documents.parquet",
        read=selection.read,
        kept=selection.kept,
        tokens=selection.tokens,
        dropped=selection.dropped,
        dtype=dtype.name,
        vocab_size=tokenizer.spec.vocab_size,
        bos_id=frame.bos,
        eod_id=frame.eod,
        tokenizer=tokenizer.path,
        precision=columns.scores.precision if columns.scores else None,
        settings=build.recipe,
        files={f"{relative}/{file}": details for file, details in stored.items()},
    )


def _kept(columns: Columns, reasons: Place, dtype: np.dtype, frame: Framing) -> Iterator[pa.Table]:
    """Each shard's kept documents: their `key`, `record`, framed `ids`, and the `sum` that those must read back to."""
    build, shards = columns.build, list(columns.files.shards())
    before, after, nothing = (
        pa.scalar(np.array(ids, dtype).tobytes(), pa.large_binary())
        for ids in ([] if frame.bos is None else [frame.bos], [frame.eod], [])
    )
    narrow = side_by_side(read_groups(reasons), read_groups(marks_of(build, columns.files.corpus), ["key"]))
    fates = in_pieces(narrow, (placed.shard.rows for placed in shards))
    tables = read_tables((build.tokens_of(columns.encoded.folder, placed.shard.id) for placed in shards), ["ids"])
    for placed, fate, table in zip(shards, fates, tables, strict=True):
        if len(rows := np.flatnonzero(kept := fate["reason"].to_numpy() == Reason.KEPT)):
            ids = pc.binary_join_element_wise(before, table["ids"].filter(kept), after, nothing)
            sums = Ragged.from_arrow(ids, dtype).sums()
            yield pa.table(
                {"key": fate["key"].take(rows), "record": placed.first_record + rows, "ids": ids, "sum": sums}
            )


def _read_back(bin_file: Path, idx_file: Path, selection: Selection, sums: bytes, eod: int) -> None:
    """Through the index as written, every document must be at its position, with the ids that it had in its shard."""
    index, found = parse_index(open_output(str(idx_file)).mapped() or b""), xxhash.xxh3_128()
    sound = (len(index.lengths), index.tokens) == (selection.kept, selection.tokens)
    with bin_file.open("rb") as stream:
        for sequences in read_sequences(stream, index) if index.bin_size == bin_file.stat().st_size else ():
            found.update(sequences.sums().data)
            sound &= bool((sequences.values[sequences.offsets[1:] - 1] == eod).all())
    if not sound or found.digest() != sums:
        raise UserError(
            f"The dataset did not read back as written, and was not published. Check the disk of {bin_file}."
        )


def _numbers(stream: BinaryIO) -> Iterator[np.ndarray]:
    while content := stream.read(8 * BLOCK_ROWS):
        yield np.frombuffer(content, np.int64)


def _publish(staged: Path, place: Place) -> StoredFile:
    with staged.open("rb") as stream:
        stored = StoredFile(staged.stat().st_size, checksum(stream))
    place.take(staged, durable=True)
    return stored
