"""Learns to tell another source's documents from this one's, and gives each document's likeness to the other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from data_pipeline.config.sampling import Sampling
from data_pipeline.config.signals import ResemblesSignal
from data_pipeline.errors import UserError
from data_pipeline.progress import counted
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.hashing import draw
from data_pipeline.stages.signals.values import CLASSIFIER_SCORES, Classify, TextFinder, Texts, Values, ValueStep
from data_pipeline.stages.step import Step
from data_pipeline.stages.text.by_text import one_of_each_text
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.estimate import is_read
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import column_digests, read_table, write_table

if TYPE_CHECKING:
    from data_pipeline.classifiers.resemblance import Resemblance

COST = 4


class Learnt(Struct, frozen=True):
    fingerprint: str
    """Of the weights, which are stored under it. The same samples therefore score nothing again."""
    auc: float
    positives: int
    negatives: int
    features_for: list[str]
    features_against: list[str]


class LearnResemblance(Step[Learnt]):
    """From the other source's distinct texts, whatever its rules, and from those that this one's cheap rules leave."""

    summary_type, asset = Learnt, CLASSIFIER_SCORES
    context: TextContext

    def __init__(self, columns: Columns, column: str, signal: ResemblesSignal, other: MarkDuplicates) -> None:
        super().__init__(columns.context, *columns.needs, other)
        self.name, self._columns, self._column, self._signal = f"model of signals.{column}", columns, column, signal
        self._other = Columns(other, columns.tokens, has_lengths=False)

    def key(self) -> dict[str, Any]:
        return {"signals": {self._column: self._signal}} | self._columns.rules_key()

    def run(self, name: str) -> Learnt:
        from data_pipeline.classifiers.resemblance import FEWEST, learn

        context, sides = self.context, []
        own = one_of_each_text(self._columns.screened(), context.output.staging)
        for columns, blocks in ((self._other, self._other.screened(Sampling())()), (self._columns, own)):
            if len(records := self._sample(blocks)) < FEWEST:
                raise UserError(
                    f"signals.{self._column}: '{columns.context.name}' has {counted(len(records), 'document')} "
                    f"to learn from, and at least {FEWEST} are needed. Loosen its `limit` or the rules before it."
                )
            sides.append(TextFinder(columns.duplicate_marks.read).at(records))
        with context.track(f"learning {self._column}", sum(t.size for side in sides for t in side), "bytes") as meter:

            def batches(side: list[Texts]) -> Iterator[Any]:
                for texts in side:
                    yield texts.read()
                    meter.advance(texts.size)

            model = learn(batches(sides[0]), batches(sides[1]), self._signal.seed)
        weights = model.to_table()
        version = fingerprint(column_digests(weights))
        write_table(context.result(f"{version}.parquet"), weights)
        return Learnt(version, model.auc, model.positives, model.negatives, model.features_for, model.features_against)

    def forecast(self) -> str:
        return f"{self._column}: learn what resembles {self._signal.resembles}"

    def _sample(self, blocks: Iterable[Documents]) -> np.ndarray:
        """The ascending numbers of the kept records with the lowest random draws."""
        records, draws = np.zeros(0, np.int64), np.zeros(0)
        for documents in blocks:
            records = np.append(records, documents.records[documents.kept])
            draws = np.append(draws, draw(documents.keys[documents.kept], self._signal.seed, "resembles"))
            lowest = np.argsort(draws, kind="stable")[: self._signal.documents]
            records, draws = records[lowest], draws[lowest]
        return np.sort(records)


class ScoreResemblance(ValueStep):
    def __init__(self, columns: Columns, column: str, signal: ResemblesSignal, other: MarkDuplicates) -> None:
        self._signal, self._learn = signal, LearnResemblance(columns.without_unruled_lengths(), column, signal, other)
        super().__init__(columns, column, self._learn)

    @property
    def model_name(self) -> str:
        return f"resembles {self._signal.resembles}"

    def definition(self) -> ResemblesSignal:
        return self._signal

    def model_fingerprint(self) -> str | None:
        learnt = self._learn.stored() if is_read(self.read) else None
        return fingerprint(self.version, learnt.fingerprint) if learnt else None

    @contextmanager
    def open_model(self) -> Iterator[Classify]:
        weights = self.context.result(f"{self._learn.ensure().fingerprint}.parquet")
        try:
            yield self.in_workers(partial(_probabilities, weights), COST)
        finally:
            _load.cache_clear()

    def notices(self) -> list[str]:
        other = self._signal.resembles
        flatters = f"'{self.column}' is learnt from the held-out '{other}', so a rule on it lowers the loss there most"
        return [flatters] if other in self.context.settings.held_out else []

    def findings(self, summary: Values) -> list[str]:
        learnt, column, other = self._learn.ensure(), self.column, self._signal.resembles
        return [
            f"{column}, held-out AUC: {learnt.auc:.3f}, between {counted(learnt.positives, 'document')} of {other} and "
            f"{learnt.negatives:,} of {self.context.name}",
            f"{column}, most like {other}: {_quoted(learnt.features_for)}",
            f"{column}, least like {other}: {_quoted(learnt.features_against)}",
        ]


def _quoted(features: list[str]) -> str:
    return " ".join(f"“{feature}”" for feature in features)


@lru_cache(maxsize=1)
def _load(weights: Place) -> "Resemblance":
    from data_pipeline.classifiers.resemblance import Resemblance

    return Resemblance.from_table(read_table(weights))


def _probabilities(weights: Place, texts: Texts) -> np.ndarray:
    return _load(weights).probabilities(texts.read())
