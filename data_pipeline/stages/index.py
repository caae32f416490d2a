"""`indexed_dataset`: writes the kept documents in shuffled order, reads them back, and only then publishes them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import IndexWriter, parse_index, read_sequences
from data_pipeline.formats.published import Dataset, StoredFile
from data_pipeline.formats.ragged import Ragged
from data_pipeline.formats.shuffle import reordered
from data_pipeline.selection.chance import shuffled
from data_pipeline.selection.reasons import LABELS, Reason
from data_pipeline.selection.rules import Documents
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.build import Build
from data_pipeline.stages.ingest import marks_of, records_of
from data_pipeline.stages.results import Corpus, Encoded, Files, Scores
from data_pipeline.stages.sample import reasons_of
from data_pipeline.stages.score import SCORES, scores_of
from data_pipeline.stages.tokenizers import Framing, framing, training_tokenizer
from data_pipeline.store.fingerprint import checksum
from data_pipeline.store.manifests import encode_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_groups, read_table, read_tables, write_tables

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


def write_dataset(
    build: Build,
    files: Files,
    corpus: Corpus,
    documents: Documents,
    encoded: Encoded,
    scores: Scores | None,
    selection: Selection,
    name: str,
) -> Dataset:
    relative = f"{build.name}/datasets/{name}"
    folder, tokenizer, frame = build.root / relative, training_tokenizer(build), framing(build)
    (reasons,) = read_arrays(reasons_of(build, selection.fingerprint), "reason")
    order = shuffled(np.flatnonzero(reasons == Reason.KEPT), documents.keys, build.sampling.seed, "order")
    positions = np.full(corpus.records, -1)
    positions[order] = np.arange(len(order))
    dtype, lengths = np.dtype(tokenizer.spec.dtype), documents.tokens[order]
    del order

    stored = {}
    with folder.scratch() as bin_file, folder.scratch() as idx_file:
        with build.track("indexing", selection.tokens, "tokens") as meter, bin_file.open("wb") as stream:
            sums = np.zeros(len(lengths), np.uint32)
            pieces = _kept(build, files, encoded, positions, dtype, frame, sums)
            for sequences in reordered(pieces, lengths, dtype, bin_file.parent):
                stream.write(sequences.values.data)
                meter.advance(len(sequences.values))
        with idx_file.open("wb") as stream, IndexWriter(dtype, idx_file.parent) as index:
            index.add(lengths)
            index.write(stream)
        _read_back(bin_file, idx_file, sums, frame.eod)
        stored["tokens.bin"] = _publish(bin_file, folder / "tokens.bin")
        stored["tokens.idx"] = _publish(idx_file, folder / "tokens.idx")

    table = _documents(build, corpus, documents, scores, reasons, positions)
    write_tables(folder / "documents.parquet", DOCUMENTS, table, durable=True)
    (folder / "selection.json").write(encode_manifest(selection), durable=True)
    for file in ("documents.parquet", "selection.json"):
        with (folder / file).open() as written:
            digest = checksum(written)
            stored[file] = StoredFile(written.tell(), digest)
    return Dataset(
        source=build.name,
        fingerprint=name,
        corpus=corpus.fingerprint,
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
        precision=scores.precision if scores else None,
        settings=build.recipe,
        files={f"{relative}/{file}": details for file, details in stored.items()},
    )


def _kept(
    build: Build,
    files: Files,
    encoded: Encoded,
    positions: np.ndarray,
    dtype: np.dtype,
    frame: Framing,
    sums: np.ndarray,
) -> Iterator[tuple[np.ndarray, Ragged]]:
    """Each shard's kept documents, framed, with their positions. Notes in `sums` what each must add up to."""
    before, after, nothing = (
        pa.scalar(np.array(ids, dtype).tobytes(), pa.large_binary())
        for ids in ([] if frame.bos is None else [frame.bos], [frame.eod], [])
    )
    shards = [placed for placed in files.shards() if positions[placed.records].max() >= 0]
    tables = read_tables((build.tokens_of(encoded.folder, placed.shard.id) for placed in shards), ["ids"])
    for placed, table in zip(shards, tables, strict=True):
        kept = positions[placed.records] >= 0
        ids = Ragged.from_arrow(pc.binary_join_element_wise(before, table["ids"].filter(kept), after, nothing), dtype)
        places = positions[placed.records][kept]
        sums[places] = ids.sums()
        yield places, ids


def _read_back(bin_file: Path, idx_file: Path, sums: np.ndarray, eod: int) -> None:
    """Through the index as written, every document must be at its position, with the ids that it had in its shard."""
    index, start = parse_index(idx_file.read_bytes()), 0
    sound = len(index.lengths) == len(sums) and index.bin_size == bin_file.stat().st_size
    with bin_file.open("rb") as stream:
        for sequences in read_sequences(stream, index) if sound else ():
            sound &= np.array_equal(sequences.sums(), sums[start : start + len(sequences)])
            sound &= bool((sequences.values[sequences.offsets[1:] - 1] == eod).all())
            start += len(sequences)
    if not sound:
        raise UserError(
            f"The dataset did not read back as written, and was not published. Check the disk of {bin_file}."
        )


def _publish(staged: Path, place: Place) -> StoredFile:
    with staged.open("rb") as stream:
        stored = StoredFile(staged.stat().st_size, checksum(stream))
    place.take(staged, durable=True)
    return stored


def _documents(
    build: Build,
    corpus: Corpus,
    documents: Documents,
    scores: Scores | None,
    reasons: np.ndarray,
    positions: np.ndarray,
) -> Iterator[pa.Table]:
    (first,) = read_arrays(marks_of(build, corpus.fingerprint), "first")
    scored = read_table(scores_of(build, scores.fingerprint), SCORES.names) if scores else None
    labels, start = pa.array(LABELS, pa.string()), 0
    for records in read_groups(records_of(build, corpus.fingerprint)):
        rows = slice(start, start := start + len(records))
        columns = {name: records[name] for name in ("file", "row", "line", "id", "bytes", "problem")}
        for field in SCORES:
            columns[field.name] = pa.nulls(len(records), field.type) if scored is None else scored[field.name][rows]
        yield pa.table(
            columns
            | {
                "tokens": documents.tokens[rows],
                "drop_reason": labels.take(reasons[rows]),
                "duplicate_of": pa.array(first[rows], pa.int64(), mask=documents.faults[rows] != Reason.DUPLICATE),
                "position": pa.array(positions[rows], mask=positions[rows] < 0),
                "key": documents.keys[rows],
            },
            schema=DOCUMENTS,
        )
