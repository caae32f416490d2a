"""`sampled_corpus`: applies the rules to narrow columns, and draws what they did."""

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.progress import counted
from data_pipeline.selection.reasons import Reason, count_dropped, list_dropped
from data_pipeline.selection.rules import Documents, select
from data_pipeline.selection.summary import Rule, Selection
from data_pipeline.stages.build import Build
from data_pipeline.stages.examples import Examples
from data_pipeline.stages.results import Corpus, Files, Scores
from data_pipeline.stages.score import scores_of
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, write_table


def reasons_of(build: Build, name: str) -> Place:
    """Each record's `reason`."""
    return build.result(f"{name}.parquet")


def compute_selection(
    build: Build, files: Files, corpus: Corpus, documents: Documents, scores: Scores | None, name: str
) -> Selection:
    from data_pipeline.reports.distributions import draw_distributions

    perplexity = error = None
    if scores:
        perplexity, error = read_arrays(scores_of(build, scores.fingerprint), "perplexity", "perplexity_error")
    reasons, cuts = select(documents, perplexity, build.sampling)
    dropped = count_dropped(reasons)
    kept = corpus.records - sum(dropped.values())
    if not kept:
        raise UserError(f"The rules keep none of the {counted(corpus.records, 'record')}: {list_dropped(dropped)}.")
    write_table(reasons_of(build, name), pa.table({"reason": reasons}))

    tokens = np.bincount(reasons, documents.tokens, len(Reason)).astype(np.int64).tolist()
    examples = Examples(build, files, documents, reasons, perplexity, error)
    rules = []
    for label, count in dropped.items():
        reason, cut = Reason[label.upper()], next((cut for cut in cuts if cut.reason == label), None)
        outside = examples.nearest(reason, cut) if cut else examples.at_random(reason)
        inside = examples.nearest(Reason.KEPT, cut) if cut else []
        rules.append(Rule(label, count, tokens[reason], cut, outside, inside))
    return Selection(
        fingerprint=name,
        read=corpus.records,
        read_tokens=sum(tokens),
        kept=kept,
        tokens=tokens[Reason.KEPT],
        rules=rules,
        typical=examples.at_random(Reason.KEPT),
        notes=_notes(build, corpus, scores, tokens),
        plots=draw_distributions(build.name, documents.tokens, perplexity, reasons, cuts),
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
