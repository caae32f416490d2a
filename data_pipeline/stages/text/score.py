"""Each wanted document's perplexity, from stored windows and newly scored ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.selection.adaptive import DocumentWindows, Estimates, score_adaptively
from data_pipeline.selection.documents import Blocks, Documents, with_delegates
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.estimate import ToScore, estimate_scoring
from data_pipeline.stages.text.fields import refuse_ambiguous_rules
from data_pipeline.stages.text.ledger import WindowLosses
from data_pipeline.stages.text.reference_model import ReferenceModel, ledger_of
from data_pipeline.stages.text.results import Scores
from data_pipeline.stages.text.tokenize import TokenizeForModel
from data_pipeline.store.pretrained import check_weights
from data_pipeline.store.spill import on_disk
from data_pipeline.store.tables import read_groups, side_by_side, write_tables

PERPLEXITY_SCORES = Asset(
    "perplexity_scores",
    "The reference model's perplexity for each document that is not ruled out already.",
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
    """For each wanted record, its random key."""
    documents: pa.Table
    windows: WindowLosses


class Score(ColumnStep[Scores]):
    """With scoring off it gives no column."""

    name, summary_type, asset = "scores", Scores, PERPLEXITY_SCORES

    def __init__(self, columns: Columns) -> None:
        self.columns, self.tokens = columns.for_screening(), TokenizeForModel(read := columns.duplicate_marks.read)
        self.settings = read.context.settings.scoring
        super().__init__(read, *self.columns.needs, *([self.tokens] if self.settings else []))
        self.gives = SCORES.names if self.settings else ()

    def key(self) -> dict[str, Any]:
        """Which documents are scored depends on the rules that need no score; how far, if adaptive, on all of them."""
        if not (self.settings and self.context.model):
            return {"scoring": None}
        scoring = self.settings.model_copy(update={"model": self.context.model.identity, "revision": None})
        return {"scoring": scoring} | self.context.rules_key(before_scoring=not scoring.adaptive)

    def check(self) -> None:
        if self.context.model:
            ledger_of(self.context, self.tokens.tokenizer.spec)
            check_weights(self.context.model)

    def run(self, name: str) -> Scores:
        if not self.settings:
            return Scores(name)
        context, screened = self.context, self.columns.screened()
        refuse_ambiguous_rules(self.columns)
        ledger, counts, precisions = ledger_of(context, self.tokens.tokenizer.spec), Counter[str](), set()

        def scored(model: ReferenceModel, stretch: Stretch) -> pa.Table:
            windows, lengths = stretch.windows, stretch.documents["length"].to_numpy()
            if self.settings and self.settings.adaptive:
                layout, losses = (
                    DocumentWindows(windows.document, windows.index, windows.tokens),
                    partial(model.losses, windows),
                )
                estimates = score_adaptively(
                    layout, losses, len(lengths), stretch.members, stretch.keys, context.sampling
                )
            else:
                losses_of_all = model.losses(windows, np.arange(len(windows.index)))
                estimates = Estimates(
                    np.bincount(windows.document, losses_of_all, len(lengths)), lengths, np.zeros(len(lengths))
                )
            ledger.compact()
            precisions.update(windows.precisions)
            counts.update(
                documents=len(lengths),
                estimated=int((estimates.scored_tokens < lengths).sum()),
                tokens=int(lengths.sum(dtype=np.int64)),
                scored_tokens=int(estimates.scored_tokens.sum(dtype=np.int64)),
            )
            return _rows(stretch, estimates)

        with context.after_twins(self.read.ensure().corpus), ReferenceModel(self.tokens) as model:
            if not (context.sampling.drop_duplicates or self.settings.adaptive):
                # Copies in a later stretch must find the losses of the first one stored.
                for stretch in self.stretches(partial(_one_of_each_text, screened, context.output.staging)):
                    model.losses(stretch.windows, np.arange(len(stretch.windows.index)))
            write_tables(self.table(name), SCORES, map(partial(scored, model), self.stretches(screened)))
        perplexities = (group[0].to_numpy() for group in read_groups(self.table(name), ["perplexity"]))
        with on_disk((values[np.isfinite(values)] for values in perplexities), context.output.staging) as finite:
            median = float(np.median(finite, overwrite_input=True)) if len(finite) else None
        precision, window = " and ".join(sorted(precisions)) or None, ledger.windowing.size
        return Scores(name, ledger.folder.name, **counts, window=window, precision=precision, median_perplexity=median)

    def stretches(self, screened: Blocks) -> Iterator[Stretch]:
        """The records that `screened` keeps, with their stored losses. Adaptive scoring weighs them all at once."""
        ledger, duplicate_marks = ledger_of(self.context, self.tokens.tokenizer.spec), self.columns.duplicate_marks

        def groups() -> Iterator[tuple[Documents, pa.Table]]:
            stored = side_by_side(duplicate_marks.groups(["hash", "bytes", "first", "key"]), self.tokens.groups())
            for block, group in zip(screened(), stored, strict=True):
                yield block, group.append_column("record", [block.records]).filter(block.kept)

        records = duplicate_marks.ensure().records
        losses = ledger.find(lambda: (rows for _, rows in groups()), records, self.context.output.staging)
        together = (
            (block.kept, rows, entries.set_column(0, "record", [entries[0].to_numpy() + block.start]))
            for (block, rows), entries in zip(groups(), losses, strict=True)
        )
        while taken := list(islice(together, None if self.settings and self.settings.adaptive else GROUPS_AT_ONCE)):
            kept, tables, entries = zip(*taken, strict=True)
            table = pa.concat_tables(tables)
            _, firsts, texts = np.unique(table["first"].to_numpy(), return_index=True, return_inverse=True)
            documents, members = table.take(rows := np.sort(firsts)), np.searchsorted(rows, firsts[texts])
            windows = WindowLosses(ledger, documents, pa.concat_tables(entries))
            yield Stretch(np.concatenate(kept), members, table["key"].to_numpy(), documents, windows)

    def notices(self) -> list[str]:
        rules = self.context.sampling
        stated = {"perplexity", "quantiles", "gaussian"} & set(rules.model_dump(exclude_defaults=True))
        stated = {name for name in stated if getattr(rules, name) != getattr(rules.without_rules(), name)}
        return (
            [f"scoring is off, so these sampling rules do not apply: {', '.join(sorted(stated))}"]
            if stated and not self.settings
            else []
        )

    def forecast(self) -> ToScore | None:
        return estimate_scoring(self.columns, self.tokens, self._missing_tokens) if self.settings else None

    def facts(self, scores: Scores) -> dict[str, Any]:
        if not self.context.model:
            return {"scoring": "off"}
        return {
            "dagster/row_count": scores.documents,
            "tokens": scores.scored_tokens,
            "estimated documents": scores.estimated,
            "median perplexity": scores.median_perplexity,
            "model": self.context.model.identity,
            "window": scores.window,
            "precision": scores.precision,
        }

    def _missing_tokens(self, screened: Blocks) -> int:
        return sum(int(stretch.windows.tokens[~stretch.windows.stored].sum()) for stretch in self.stretches(screened))


def _one_of_each_text(screened: Blocks, scratch: Path | None) -> Iterator[Documents]:
    for documents, delegates in with_delegates(screened(), scratch):
        yield documents.without(delegates != documents.records, "duplicate")


def _rows(stretch: Stretch, estimates: Estimates) -> pa.Table:
    lengths, scored = stretch.documents["length"].to_numpy(), estimates.scored_tokens
    with np.errstate(all="ignore"):
        mean_loss = estimates.loss / scored
        bits = mean_loss * lengths / np.log(2) / stretch.documents["bytes"].to_numpy()
        values = [np.exp(mean_loss), bits, estimates.loss, scored, scored < lengths, estimates.error]
        table = pa.table(values, schema=SCORES)
    rows = np.zeros(len(stretch.wanted), np.int64)
    rows[stretch.wanted] = stretch.members
    return table.take(pa.array(rows, mask=~stretch.wanted))
