"""Each wanted document's perplexity under one model, from stored windows and newly scored ones."""

from collections import Counter
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.config.sampling import OF_A_MODEL
from data_pipeline.selection.adaptive import DocumentWindows, Estimates, score_adaptively
from data_pipeline.selection.documents import Blocks
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.by_text import Stretch, one_of_each_text, stretches
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.estimate import ToScore, estimate_scoring
from data_pipeline.stages.text.fields import refuse_ambiguous_rules
from data_pipeline.stages.text.language_model import NamedModel
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.stages.text.reference_model import ReferenceModel, TokenizeForModel, check_model, pace_of
from data_pipeline.stages.text.results import Scores
from data_pipeline.store.spill import on_disk
from data_pipeline.store.tables import read_groups, write_stream

PERPLEXITY_SCORES = Asset(
    "perplexity_scores",
    "Each language model's perplexity for the documents that are not ruled out already.",
    "scoring",
    "pytorch",
)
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


class NoScores(ColumnStep[Scores]):
    """Stands for `Score` in a source that has scoring off."""

    name, summary_type, asset = "scores", Scores, PERPLEXITY_SCORES

    def key(self) -> dict[str, Any]:
        return {"scoring": None}

    def run(self, name: str) -> Scores:
        return Scores(name)

    def notices(self) -> list[str]:
        rules = self.context.sampling
        stated = {"perplexity", "quantiles", "by", "weight", "gaussian"} & set(rules.model_dump(exclude_defaults=True))
        stated = {name for name in stated if getattr(rules, name) != getattr(rules.without_rules(), name)}
        return [f"scoring is off, so these sampling rules do not apply: {', '.join(sorted(stated))}"] if stated else []

    def facts(self, scores: Scores) -> dict[str, Any]:
        return {"scoring": "off"}


class Score(ColumnStep[Scores]):
    """The model of `scoring` gives all columns of `SCORES`. That of a signal gives two, under the signal's name."""

    summary_type, asset = Scores, PERPLEXITY_SCORES
    only_as_signal = SCORES.names[len(OF_A_MODEL) :]

    def __init__(self, columns: Columns, model: NamedModel) -> None:
        """`columns` are those that decide which documents it scores."""
        self.columns, self.model, self.tokens = columns, model, TokenizeForModel(columns.duplicate_marks.read, model)
        super().__init__(columns.duplicate_marks.read, *columns.needs, self.tokens)
        self.name, self.plotted = f"signals.{model.signal}" if model.signal else "scores", bool(model.signal)
        self.gives = [f"{model.signal}.{column}" for column in OF_A_MODEL] if model.signal else SCORES.names
        self._is_adaptive = getattr(model.settings, "adaptive", False)

    def key(self) -> dict[str, Any]:
        """Which documents are scored depends on the earlier rules; how far, if adaptive, on all of them."""
        stated = self.model.settings.model_copy(update={"model": self.model.files.identity, "revision": None})
        return self.model.key(stated) | (self.context.rules_key() if self._is_adaptive else self.columns.rules_key())

    def check(self) -> None:
        check_model(self.model)
        self.model.ledger(self.tokens.tokenizer.spec)  # Raises for a window or a tokenizer that will not do.

    def run(self, name: str) -> Scores:
        context, screened, ledger = self.context, self.columns.screened(), self._ledger
        refuse_ambiguous_rules(self.columns)
        counts, precisions = Counter[str](), set()

        def scored(model: ReferenceModel, stretch: Stretch) -> pa.Table:
            lengths, estimates = stretch.documents["length"].to_numpy(), self._estimates(model, stretch)
            ledger.compact()
            precisions.update(stretch.windows.precisions)
            counts.update(
                documents=len(lengths),
                estimated=int((estimates.scored_tokens < lengths).sum()),
                tokens=int(lengths.sum(dtype=np.int64)),
                scored_tokens=int(estimates.scored_tokens.sum(dtype=np.int64)),
            )
            table = _rows(stretch.documents, estimates).select(range(len(self.gives)))
            return stretch.by_record(table.rename_columns(list(self.gives)))

        with context.after_twins(self.read.ensure().corpus), ReferenceModel(self.tokens) as model:
            if not (context.sampling.drop_duplicates or self._is_adaptive):
                distinct = partial(one_of_each_text, screened, context.output.staging)
                for stretch in stretches(self.columns, distinct, ledger, self.tokens):
                    self._estimates(model, stretch)
            # Adaptive scoring weighs all documents at once.
            wanted = stretches(self.columns, screened, ledger, self.tokens, whole=self._is_adaptive)
            write_stream(self.table(name), map(partial(scored, model), wanted))
        perplexities = (group[0].to_numpy() for group in read_groups(self.table(name), [self.gives[0]]))
        with on_disk((values[np.isfinite(values)] for values in perplexities), context.output.staging) as finite:
            median = float(np.median(finite, overwrite_input=True)) if len(finite) else None
        precision, window = " and ".join(sorted(precisions)) or None, ledger.windowing.size
        return Scores(name, ledger.folder.name, **counts, window=window, precision=precision, median_perplexity=median)

    def forecast(self) -> ToScore | None:
        def count_missing(screened: Blocks) -> int:
            windows = (stretch.windows for stretch in stretches(self.columns, screened, self._ledger, self.tokens))
            return sum(int(some.tokens[~some.stored].sum()) for some in windows)

        rate = pace_of(self.model).last()
        nothing = ToScore(self.model.files.name, self.model.signal, at_most=self._is_adaptive, rate=rate)
        return estimate_scoring(nothing, self.columns, count_missing, self.tokens)

    def facts(self, scores: Scores) -> dict[str, Any]:
        facts = {
            "tokens": scores.scored_tokens,
            "median perplexity": scores.median_perplexity,
            "model": self.model.files.identity,
            "window": scores.window,
            "precision": scores.precision,
        }
        if signal := self.model.signal:
            return {"dagster/row_count": scores.documents} | {f"{signal}: {key}": fact for key, fact in facts.items()}
        return {"dagster/row_count": scores.documents, "estimated documents": scores.estimated} | facts

    @cached_property
    def _ledger(self) -> Ledger:
        return self.model.ledger(self.tokens.tokenizer.spec)

    def _estimates(self, model: ReferenceModel, stretch: Stretch) -> Estimates:
        windows, lengths = stretch.windows, stretch.documents["length"].to_numpy()
        if self._is_adaptive:
            layout, rules = DocumentWindows(windows.document, windows.index, windows.tokens), self.context.sampling
            losses_of = partial(model.losses, windows)
            return score_adaptively(layout, losses_of, len(lengths), stretch.members, stretch.keys, rules)
        losses = model.losses(windows, np.arange(len(windows.index)))
        return Estimates(np.bincount(windows.document, losses, len(lengths)), lengths, np.zeros(len(lengths)))


def scoring_step(columns: Columns) -> Score | NoScores:
    context = columns.context
    if context.scoring:
        return Score(columns, NamedModel(context, context.scoring))
    return NoScores(columns.duplicate_marks.read, *columns.needs)


def _rows(documents: pa.Table, estimates: Estimates) -> pa.Table:
    lengths, scored = documents["length"].to_numpy(), estimates.scored_tokens
    with np.errstate(all="ignore"):
        mean_loss = estimates.loss / scored
        bits = mean_loss * lengths / np.log(2) / documents["bytes"].to_numpy()
        values = [np.exp(mean_loss), bits, estimates.loss, scored, scored < lengths, estimates.error]
        return pa.table(values, schema=SCORES)
