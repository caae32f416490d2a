"""Runs a language model over the windows that the ledger lacks, saving as it goes."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from data_pipeline.errors import naming
from data_pipeline.execution.model_pool import ModelPool, open_pool
from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.progress import Meter
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.windows import Window, Windowing
from data_pipeline.stages.text.by_text import Pace, Results, record_results
from data_pipeline.stages.text.language_model import NamedModel
from data_pipeline.stages.text.ledger import WindowLosses
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import ShardFinder
from data_pipeline.stages.text.tokenize import Tokenize
from data_pipeline.stages.text.tokenizers import StoredTokenizer, tokenizer_of
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, TOKENIZER_FILES, Pretrained, check_weights
from data_pipeline.store.tables import read_table
from data_pipeline.tokenization.encoder import Encoder

if TYPE_CHECKING:
    from data_pipeline.scoring.scorer import Scorer

log = logging.getLogger(__name__)

# About 15 seconds on two cores, or 4 on a GPU.
BATCHES_PER_TASK = 32


class TokenizeForModel(Tokenize):
    """Tokenizes with a model's own tokenizer. If that gives the training ids, they are there already."""

    asset = None  # type: ignore[assignment]

    def __init__(self, read: Read, model: NamedModel) -> None:
        super().__init__(read)
        self.model, self.name = model, f"tokens of signals.{model.signal}" if model.signal else "model tokens"

    @property
    def tokenizer(self) -> StoredTokenizer:
        return tokenizer_of(self.context, self.model.files)

    def key(self) -> dict[str, Any]:
        parsing = self.context.settings.tokenizer.parse_special_tokens
        return self.model.key({"model": self.model.files.identity}) | {"tokenizer": {"parse_special_tokens": parsing}}

    def check(self) -> None:
        """The step that scores checks the model as a whole."""


def pace_of(model: NamedModel) -> Pace:
    return Pace(model.context, model.files.identity, model.settings.precision)


def check_model(model: NamedModel) -> None:
    """Telling a model's kind takes the import of transformers, which is spared once the model has scored here."""
    check_weights(model.files)
    if not pace_of(model).last():
        from data_pipeline.scoring.loading import causal_config

        folder = model.files.fetch(TOKENIZER_FILES)
        with naming(model.files.setting):
            causal_config(str(folder), model.files.name)


@dataclass(frozen=True)
class WindowList:
    """Windows to be scored, in a form that is small enough to send to the process that reads and scores them."""

    windowing: Windowing
    start_token: int
    dtype: str
    shards: list[tuple[Place, np.ndarray, np.ndarray]]
    """Stored tokens, and for each window its row there and its number in that row's document."""

    def __iter__(self) -> Iterator[Window]:
        for place, rows, indices in self.shards:
            ids = Ragged.from_arrow(read_table(place, ["ids"])["ids"], self.dtype)
            for row, index in zip(rows, indices, strict=True):
                yield self.windowing.cut(ids[row], index, self.start_token)


class ReferenceModel(ExitStack):
    """Loads the model only if some window turns out to be missing. `tokens` is the corpus in its own ids."""

    def __init__(self, tokens: TokenizeForModel) -> None:
        super().__init__()
        self._context, self._tokens, self._spec = tokens.context, tokens, tokens.tokenizer.spec
        self._model, self._windowing = tokens.model, tokens.model.windowing
        self._start = tokens.model.start_token(self._spec)
        self._finder, self._budget = ShardFinder(tokens.read.ensure()), 0

    def losses(self, known: WindowLosses, windows: np.ndarray) -> np.ndarray:
        """`windows` are ascending numbers in `known`."""
        if len(missing := windows[~known.stored[windows]]):
            results = self._results(self._pool, known, missing)
            record_results(results, known, missing, self._meter, pace_of(self._model))
        return known.loss[windows]

    @cached_property
    def _pool(self) -> ModelPool["Scorer"]:
        context, execution = self._context, self._context.settings.execution
        probe = Encoder(self._spec, allow_fast=False).encode(pa.array([PROBE_TEXT])).values
        load = partial(
            open_scorer,
            self._model.files,
            window=self._windowing.size,
            device=execution.device,
            precision=self._model.settings.precision,
            workers=execution.workers,
            probe=np.array([self._start, *probe]),
        )
        pool = self.enter_context(open_pool(load, context.workers(), device=execution.device))
        ((choice, self._budget),) = pool.map(describe, [None])
        log.info("%s: scoring with %s %s", context.name, self._model.files.name, choice)
        return pool

    @cached_property
    def _meter(self) -> Meter:
        return self.enter_context(self._context.track(self._model.activity, 0, "tokens"))

    def _results(self, pool: ModelPool["Scorer"], known: WindowLosses, missing: np.ndarray) -> Results:
        """Losses with their precision, in order: from this process batch by batch, from a cluster task by task."""
        if scorer := pool.model:
            with closing(scorer.score(self._listed(known, missing))) as batches:
                yield from ((losses, scorer.precision) for losses in batches)
            return
        sizes = 1 + known.tokens[missing] + self._windowing.overlap * (known.index[missing] > 0)
        tasks = (self._listed(known, missing[part]) for part in whole_batches(sizes, self._budget))
        yield from pool.map(score_all, tasks)

    def _listed(self, known: WindowLosses, windows: np.ndarray) -> WindowList:
        records, indices = known.records[known.document[windows]], known.index[windows]
        shards = [
            (self._tokens.ids_of(placed.shard.id), records[part] - placed.first_record, indices[part])
            for placed, part in self._finder.by_shard(records)
        ]
        return WindowList(self._windowing, self._start, self._spec.dtype, shards)


def whole_batches(sizes: np.ndarray, budget: int) -> Iterator[slice]:
    """Cuts windows of these sizes only where one scorer of them all would end a batch, so that losses stay the same."""
    batches = greedy_runs(offsets_of(sizes), budget)
    while task_batches := list(islice(batches, BATCHES_PER_TASK)):
        yield slice(task_batches[0].start, task_batches[-1].stop)


def open_scorer(model: Pretrained, **options: Any) -> AbstractContextManager["Scorer"]:
    from data_pipeline.scoring.scorer import Scorer

    return Scorer(str(model.fetch(MODEL_FILES)), **options)


def describe(scorer: "Scorer", _: None) -> tuple[str, int]:
    return scorer.choice, scorer.budget


def score_all(scorer: "Scorer", windows: WindowList) -> tuple[np.ndarray, str]:
    return np.concatenate(list(scorer.score(windows))), scorer.precision
