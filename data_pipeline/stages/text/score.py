"""`perplexity_scores`: each wanted document's perplexity, from stored windows and newly scored ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from data_pipeline.selection.adaptive import Estimates, Windows, score_adaptively
from data_pipeline.selection.rules import screen
from data_pipeline.stages.results import Encoded, Scores
from data_pipeline.stages.text.columns import Columns, scores_of, side_by_side
from data_pipeline.stages.text.ingest import marks_of, records_of
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.stages.text.reference_model import ReferenceModel, scores_folder, windowing_of
from data_pipeline.stages.text.tokenize import lengths_of
from data_pipeline.stages.tokenizers import model_tokenizer
from data_pipeline.store.spill import on_disk
from data_pipeline.store.tables import read_groups, write_tables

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
# The row groups whose windows are in memory together.
GROUPS_AT_ONCE = 8


@dataclass(frozen=True)
class Stretch:
    """Consecutive records, and the documents that are scored for them. Copies of a text share one."""

    wanted: np.ndarray
    """For each record, whether it passes the rules that need no score."""
    members: np.ndarray
    """For each wanted record, its document."""
    keys: np.ndarray
    """Likewise, its key."""
    documents: pa.Table
    ledger: Ledger


def stretches(columns: Columns, encoded: Encoded) -> Iterator[Stretch]:
    """`encoded` is the corpus in the model's own tokens. Adaptive scoring weighs all documents at once."""
    build, corpus = columns.build, columns.files.corpus
    folder, windowing = scores_folder(build, model_tokenizer(build).spec), windowing_of(build)
    screened, _ = screen(columns.blocks, build.sampling, build.root.staging)
    stored = side_by_side(
        read_groups(records_of(build, corpus), ["hash", "bytes"]),
        read_groups(marks_of(build, corpus), ["first", "key"]),
        read_groups(lengths_of(build, encoded.fingerprint)),
    )
    groups = (
        (block.kept, group.append_column("record", [block.records]).filter(block.kept))
        for block, group in zip(screened(), stored, strict=True)
    )
    while taken := list(islice(groups, None if build.recipe["scoring"]["adaptive"] else GROUPS_AT_ONCE)):
        wanted, table = np.concatenate([kept for kept, _ in taken]), pa.concat_tables(rows for _, rows in taken)
        _, firsts, texts = np.unique(table["first"].to_numpy(), return_index=True, return_inverse=True)
        documents, members = table.take(rows := np.sort(firsts)), np.searchsorted(rows, firsts[texts])
        yield Stretch(wanted, members, table["key"].to_numpy(), documents, Ledger(folder, documents, windowing))


def compute_scores(columns: Columns, encoded: Encoded, name: str) -> Scores:
    build, place = columns.build, scores_of(columns.build, name)
    counts: Counter[str] = Counter()
    precisions: set[str] = set()

    def scored(model: ReferenceModel, stretch: Stretch) -> pa.Table:
        ledger, lengths = stretch.ledger, stretch.documents["length"].to_numpy()
        if build.recipe["scoring"]["adaptive"]:
            windows, losses = Windows(ledger.document, ledger.index, ledger.tokens), partial(model.losses, ledger)
            found = score_adaptively(windows, losses, len(lengths), stretch.members, stretch.keys, build.sampling)
        else:
            summed = np.bincount(ledger.document, model.losses(ledger, np.arange(len(ledger.index))), len(lengths))
            found = Estimates(summed, lengths, np.zeros(len(lengths)))
        ledger.compact()
        precisions.update(ledger.precisions)
        counts.update(
            documents=len(lengths),
            estimated=int((found.scored_tokens < lengths).sum()),
            tokens=int(lengths.sum(dtype=np.int64)),
            scored_tokens=int(found.scored_tokens.sum(dtype=np.int64)),
        )
        return _rows(stretch, found)

    with ReferenceModel(build, columns.files, encoded) as model:
        write_tables(place, SCORES, map(partial(scored, model), stretches(columns, encoded)))
    perplexities = (group["perplexity"].to_numpy() for group in read_groups(place, ["perplexity"]))
    with on_disk((values[np.isfinite(values)] for values in perplexities), build.root.staging) as finite:
        median = float(np.median(finite, overwrite_input=True)) if len(finite) else None
    precision = " and ".join(sorted(precisions)) or None
    return Scores(name, **counts, window=windowing_of(build).size, precision=precision, median_perplexity=median)


def _rows(stretch: Stretch, found: Estimates) -> pa.Table:
    lengths, scored = stretch.documents["length"].to_numpy(), found.scored_tokens
    with np.errstate(all="ignore"):
        mean_loss = found.loss / scored
        bits = mean_loss * lengths / np.log(2) / stretch.documents["bytes"].to_numpy()
        table = pa.table([np.exp(mean_loss), bits, found.loss, scored, scored < lengths, found.error], schema=SCORES)
    rows = np.zeros(len(stretch.wanted), np.int64)
    rows[stretch.wanted] = stretch.members
    return table.take(pa.array(rows, mask=~stretch.wanted))
