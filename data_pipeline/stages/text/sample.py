"""Applies the rules to narrow columns, and draws what they did."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.progress import counted
from data_pipeline.selection.documents import Documents, joined
from data_pipeline.selection.hashing import draw
from data_pipeline.selection.reasons import KEPT, dropped_in, in_order, list_dropped
from data_pipeline.selection.rules import select
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.agreement import compare_signals
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.examples import PERPLEXITY_ERROR, Examples
from data_pipeline.stages.text.fields import refuse_ambiguous_rules
from data_pipeline.stages.text.results import Scores
from data_pipeline.store.tables import write_tables

SAMPLED_CORPUS = Asset(
    "sampled_corpus", "Which documents are kept, why the others are not, and plots of both.", icon="matplotlib"
)
REASONS = pa.schema([("reason", pa.uint8())])
# A larger source is plotted from a sample.
MOST_PLOTTED = 1_000_000
PLOT = re.compile(r"(length|perplexity|length_perplexity|signals|column_\d\w*)\.png")


class Select(ColumnStep[Selection]):
    """Its one column is each record's `reason`, as a place in the summary's `reasons`."""

    name, summary_type, asset = "selection", Selection, SAMPLED_CORPUS

    def __init__(self, columns: Columns, scores: ColumnStep[Scores]) -> None:
        """`scores` is the one of the steps of `columns` that stands for `scoring`."""
        self.columns, self.scores = columns, scores
        super().__init__(columns.duplicate_marks.read, *self.columns.needs)

    def key(self) -> dict[str, Any]:
        return self.context.rules_key() | {"source": self.context.name}  # The plots bear the name.

    def run(self, name: str) -> Selection:
        from data_pipeline.reports.distributions import draw_distributions

        context, columns, scored = self.context, self.columns, bool(self.scores.gives)
        refuse_ambiguous_rules(columns)
        ruled = [giver[1] for rule in context.sampling.named if (giver := columns.find(rule))]
        unruled = [column for step in columns.steps if step.plotted for column in step.gives if column not in ruled]
        blocks = columns.blocks(context.rules, *unruled, "perplexity", PERPLEXITY_ERROR)
        selected, cuts = select(blocks, context.rules, scored=scored, scratch=context.output.staging)
        names, read = in_order(columns.meanings), columns.duplicate_marks.ensure().records
        counts, tokens = np.zeros((2, len(names)), np.int64)
        examples, one_in = Examples(columns, cuts, [*context.sampling.named, *unruled]), -(-read // MOST_PLOTTED)
        drawn: list[Documents] = []
        records: list[np.ndarray] = []

        def reasons() -> Iterator[pa.Table]:
            for documents in selected():
                counts[:] += documents.tally()
                tokens[:] += documents.tally(documents.tokens)
                examples.see(documents)
                chosen = (documents.tokens > 0) & (draw(documents.keys, 0, "plots") * one_in < 1)
                drawn.append(documents.only(chosen))
                records.append(documents.records[chosen])
                yield pa.table([documents.reasons], schema=REASONS)

        write_tables(self.table(name), REASONS, reasons())
        dropped = dropped_in(counts, names)
        findings = [line for step in columns.steps for line in step.findings(step.ensure())]
        rules = [rule for reason in dropped for rule in examples.rules(reason)]
        if not counts[KEPT]:
            nothing = (
                f"The rules keep none of the {counted(read, 'record')}: {list_dropped(dropped, columns.meanings)}."
            )
            by_cut = [f"{rule.cut.setting} drops {rule.documents:,}" for rule in rules if rule.cut]
            raise UserError("\n  ".join([nothing, *by_cut, *findings]))
        sample, numbers = joined(drawn), np.concatenate(records)
        title = context.name if one_in == 1 else f"{context.name}, one record in {one_in:,}"
        shown = dict.fromkeys([*(["perplexity"] if scored else []), "tokens", *context.sampling.named, *unruled])
        ends, pairs, joint_plot = compare_signals(context, title, sample, numbers, examples)
        return Selection(
            fingerprint=name,
            read=read,
            read_tokens=int(tokens.sum()),
            kept=int(counts[KEPT]),
            tokens=int(tokens[KEPT]),
            rules=rules,
            typical=examples.of("kept"),
            notes=self._notes(int(tokens[KEPT]), dropped),
            findings=findings,
            plots=draw_distributions(title, sample, list(shown), [cut for cut in cuts if not cut.by]) | joint_plot,
            landmarks=examples.landmarks(sample, numbers) if scored else [],
            reasons=names,
            ends=ends,
            pairs=pairs,
            grouped_cuts=[cut for cut in cuts if cut.by],
        )

    def accept(self, name: str, selection: Selection) -> Selection:
        plots = self.context.home / "plots"
        for stale in {file for file in plots.names() if PLOT.fullmatch(file)} - set(selection.plots):
            (plots / stale).remove()
        for file, png in selection.plots.items():
            (plots / file).update(png)
        return selection

    def forecast(self) -> str:
        return "select and plot"

    def facts(self, selection: Selection) -> dict[str, Any]:
        counts = {"dagster/row_count": selection.kept, "read": selection.read, "tokens": selection.tokens}
        dropped = {f"dropped: {reason}": count for reason, count in selection.dropped.items()}
        plots = {f"plot: {file.removesuffix('.png')}": png for file, png in selection.plots.items()}
        return counts | dropped | plots | {"plots": self.context.home / "plots"}

    def _notes(self, kept: int, dropped: dict[str, int]) -> list[str]:
        corpus, scores = self.columns.duplicate_marks.ensure(), self.scores.ensure()
        notes, budget = [], self.context.sampling.token_budget
        if corpus.repaired:
            notes.append(f"In {counted(corpus.repaired, 'record')}, a lone surrogate became U+FFFD.")
        if budget and "token_budget" not in dropped and kept < budget:
            notes.append(f"The other rules leave {kept:,} tokens, fewer than the budget of {budget:,}.")
        if not self.scores.gives:
            notes.append("Scoring is off, so no rule on perplexity applies.")
        elif scores.estimated:
            notes.append(
                f"Adaptive scoring read {scores.scored_tokens / scores.tokens:.0%} of the tokens. The perplexities of "
                f"{scores.estimated:,} of {scores.documents:,} documents are estimates, shown with one standard error."
            )
        return notes
