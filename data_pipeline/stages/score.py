"""`perplexity_scores`: each wanted document's perplexity, from stored windows and newly scored ones."""

import numpy as np
import pyarrow as pa

from data_pipeline.scoring.windows import Windowing
from data_pipeline.selection.adaptive import Estimates, Windows, score_adaptively
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.rules import Documents, screen
from data_pipeline.stages.build import Build
from data_pipeline.stages.ingest import marks_of, records_of
from data_pipeline.stages.ledger import Ledger
from data_pipeline.stages.reference_model import ReferenceModel, scores_folder, windowing_of
from data_pipeline.stages.results import Corpus, Encoded, Files, Scores
from data_pipeline.stages.tokenize import lengths_of
from data_pipeline.stages.tokenizers import model_tokenizer
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, write_table

SCORES = pa.schema(
    [
        ("perplexity", pa.float64()),
        ("bits_per_byte", pa.float64()),
        ("loss", pa.float64()),
        ("scored_tokens", pa.int32()),
        ("estimated", pa.bool_()),
        ("perplexity_error", pa.float64()),
    ]
)


def scores_of(build: Build, name: str) -> Place:
    """A row of `SCORES` for each record, null where it was not scored."""
    return build.result(f"{name}.parquet")


def open_ledger(build: Build, corpus: Corpus, records: np.ndarray, lengths: np.ndarray, windowing: Windowing) -> Ledger:
    hashes = read_table(records_of(build, corpus.fingerprint), ["hash"])["hash"].take(records).combine_chunks()
    return Ledger(scores_folder(build, model_tokenizer(build).spec), hashes, lengths, windowing)


def wanted_records(build: Build, documents: Documents) -> np.ndarray:
    """A copy that is kept shares the score of the first record with its text."""
    return np.flatnonzero((screen(documents, build.sampling) == Reason.KEPT) & (documents.faults == Reason.KEPT))


def compute_scores(
    build: Build, files: Files, corpus: Corpus, documents: Documents, encoded: Encoded, name: str
) -> Scores:
    """`encoded` is the corpus in the model's own tokens."""
    windowing, records = windowing_of(build), wanted_records(build, documents)
    lengths = lengths_of(build, encoded)[records]
    ledger = open_ledger(build, corpus, records, lengths, windowing)
    # Each wanted record's document in the ledger.
    wanted = np.flatnonzero(screen(documents, build.sampling) == Reason.KEPT)
    members = np.searchsorted(records, read_arrays(marks_of(build, corpus.fingerprint), "first")[0][wanted])
    with ReferenceModel(build, files, encoded, model_tokenizer(build).spec, windowing, records, ledger) as model:
        if build.recipe["scoring"]["adaptive"]:
            windows = Windows(ledger.document, ledger.index, ledger.tokens)
            found = score_adaptively(
                windows, model.losses, len(records), members, documents.keys[wanted], build.sampling
            )
        else:
            losses = model.losses(np.arange(len(ledger.index)))
            found = Estimates(np.bincount(ledger.document, losses, len(records)), lengths, np.zeros(len(records)))
    ledger.compact()

    scored = found.scored_tokens
    with np.errstate(all="ignore"):
        mean_loss = found.loss / scored
        perplexity = np.exp(mean_loss)
        bits = mean_loss * lengths / np.log(2) / read_arrays(records_of(build, corpus.fingerprint), "bytes")[0][records]
    table = pa.table([perplexity, bits, found.loss, scored, scored < lengths, found.error], schema=SCORES)
    rows = np.full(corpus.records, -1)
    rows[wanted] = members
    write_table(scores_of(build, name), table.take(pa.array(rows, mask=rows < 0)))
    finite = perplexity[np.isfinite(perplexity)]
    return Scores(
        fingerprint=name,
        documents=len(records),
        estimated=int((scored < lengths).sum()),
        tokens=int(lengths.sum(dtype=np.int64)),
        scored_tokens=int(scored.sum(dtype=np.int64)),
        window=windowing.size,
        precision=" and ".join(sorted(ledger.precisions)) or None,
        median_perplexity=float(np.median(finite)) if len(finite) else None,
    )
