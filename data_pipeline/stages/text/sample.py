"""`sampled_corpus`: applies the rules to narrow columns, and draws what they did."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.progress import counted
from data_pipeline.selection.chance import draw
from data_pipeline.selection.documents import Documents, joined
from data_pipeline.selection.reasons import Reason, dropped_in, list_dropped, tally
from data_pipeline.selection.rules import select
from data_pipeline.selection.summary import Rule, Selection
from data_pipeline.stages.build import Build
from data_pipeline.stages.results import Corpus, Scores
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.examples import Examples
from data_pipeline.store.place import Place
from data_pipeline.store.tables import write_tables

REASONS = pa.schema([("reason", pa.uint8())])
# A larger source is plotted from a sample.
MOST_PLOTTED = 1_000_000


def reasons_of(build: Build, name: str) -> Place:
    """Each record's `reason`."""
    return build.result(f"{name}.parquet")


def compute_selection(columns: Columns, corpus: Corpus, name: str) -> Selection:
    from data_pipeline.reports.distributions import draw_distributions

    build, scores, findings = columns.build, columns.scores, columns.curation.notes if columns.curation else []
    selected, cuts = select(columns.blocks, build.sampling, scored=bool(scores), scratch=build.root.staging)
    counts, tokens = np.zeros((2, len(Reason)), np.int64)
    examples, one_in = Examples(columns, cuts), -(-corpus.records // MOST_PLOTTED)
    shown = dict.fromkeys(["perplexity"] * bool(scores) + ["tokens", *build.sampling.bounded])
    drawn: list[Documents] = []
    records: list[np.ndarray] = []

    def reasons() -> Iterator[pa.Table]:
        for documents in selected():
            counts[:] += tally(documents.reasons)
            tokens[:] += tally(documents.reasons, documents.tokens)
            examples.see(documents)
            chosen = (documents.tokens > 0) & (draw(documents.keys, 0, "plots") * one_in < 1)
            drawn.append(documents.only(chosen))
            records.append(documents.records[chosen])
            yield pa.table([documents.reasons], schema=REASONS)

    write_tables(reasons_of(build, name), REASONS, reasons())
    dropped = dropped_in(counts)
    if not counts[Reason.KEPT]:
        nothing = f"The rules keep none of the {counted(corpus.records, 'record')}: {list_dropped(dropped)}."
        raise UserError("\n  ".join([nothing, *findings]))
    rules = []
    for label, count in dropped.items():
        cut = examples.cut_of(reason := Reason[label.upper()])
        inside = examples.of(Reason.KEPT, cut) if cut else []
        rules.append(Rule(label, count, int(tokens[reason]), cut, examples.of(reason, cut), inside))
    sample = joined(drawn)
    title = build.name if one_in == 1 else f"{build.name}, one record in {one_in:,}"
    return Selection(
        fingerprint=name,
        read=corpus.records,
        read_tokens=int(tokens.sum()),
        kept=int(counts[Reason.KEPT]),
        tokens=int(tokens[Reason.KEPT]),
        rules=rules,
        typical=examples.of(Reason.KEPT),
        notes=_notes(build, corpus, scores, tokens.tolist()),
        findings=findings,
        plots=draw_distributions(title, {column: sample[column] for column in shown}, sample.reasons, cuts),
        landmarks=examples.landmarks(sample, np.concatenate(records)) if scores else [],
    )


def _notes(build: Build, corpus: Corpus, scores: Scores | None, tokens: list[int]) -> list[str]:
    notes, budget = [], build.sampling.token_budget
    if corpus.repaired:
        notes.append(f"In {counted(corpus.repaired, 'record')}, a lone surrogate became U+FFFD.")
    if budget and not tokens[Reason.TOKEN_BUDGET] and tokens[Reason.KEPT] < budget:
        notes.append(f"The other rules leave {tokens[Reason.KEPT]:,} tokens, fewer than the budget of {budget:,}.")
    if not scores:
        notes.append("Scoring is off, so no rule on perplexity applies.")
    elif scores.estimated:
        notes.append(
            f"Adaptive scoring read {scores.scored_tokens / scores.tokens:.0%} of the tokens. The perplexities of "
            f"{scores.estimated:,} of {scores.documents:,} documents are estimates, shown with one standard error."
        )
    return notes
