"""Runs the reference model over the windows that the ledger lacks, saving as it goes."""

import json
import logging
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.execution.model_pool import ModelPool, open_pool
from data_pipeline.formats.ragged import Ragged, greedy_runs, offsets_of
from data_pipeline.progress import Meter
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.windows import Window, Windowing, context_length
from data_pipeline.stages.text.ledger import Ledger, WindowLosses
from data_pipeline.stages.text.results import ShardFinder
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.text.tokenize import Tokenize
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, MODELS_FOLDER, TOKENIZER_FILES, Pretrained
from data_pipeline.store.tables import read_table
from data_pipeline.tokenization.encoder import Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

if TYPE_CHECKING:
    from data_pipeline.scoring.scorer import Scorer

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 20
# About 15 seconds on two cores, or 4 on a GPU.
BATCHES_PER_TASK = 32
LOSS_VERSION = 1
"""Raising it discards every stored score. Do so only if the same ids would get other losses."""


def windowing_of(context: TextContext) -> Windowing:
    assert context.model and context.settings.scoring
    config = context.model.fetch(TOKENIZER_FILES) / "config.json"
    try:
        longest = context_length(json.loads(config.read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"scoring.model: {context.model.name} is not a model: it has no readable config.json") from None
    scoring = context.settings.scoring
    return Windowing(min(scoring.window, longest or scoring.window), scoring.overlap)


def ledger_of(context: TextContext, spec: TokenizerSpec) -> Ledger:
    """Its folder is named by what decides a window's loss, and by no other setting. `spec` is the model's tokenizer.

    The name is part of the stored format: a new setting may enter it only where it differs from its default.
    """
    assert context.model and context.settings.scoring
    windowing, precision = windowing_of(context), context.settings.scoring.precision
    scorer = {"model": context.model.identity, "window": windowing.size, "overlap": windowing.overlap}
    name = fingerprint(
        LOSS_VERSION, scorer | {"precision": precision, "adaptive": None}, spec.encoding, start_token(spec)
    )
    return Ledger(context.work / "scores" / name, windowing)


def start_token(spec: TokenizerSpec) -> int:
    start = spec.eod if spec.bos is None else spec.bos
    if start is None:
        raise UserError("scoring.model: its tokenizer has neither a BOS nor an EOS token to start a window with")
    return start


class _Rate(msgspec.Struct):
    tokens_per_second: float


def last_rate(context: TextContext) -> float | None:
    """How fast scoring last went in this output folder, for `plan`. No result depends on it."""
    rate = load_manifest(_rate_file(context), _Rate)
    return rate.tokens_per_second if rate else None


def _rate_file(context: TextContext) -> Place:
    assert context.model and context.settings.scoring
    name = fingerprint(
        context.model.identity, context.settings.scoring.precision, context.settings.execution.model_dump()
    )
    return context.output / MODELS_FOLDER / f"rate-{name}.json"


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

    def __init__(self, tokens: Tokenize) -> None:
        super().__init__()
        self._context, self._tokens, self._spec = tokens.context, tokens, tokens.tokenizer.spec
        self._windowing, self._start = windowing_of(tokens.context), start_token(self._spec)
        self._finder, self._budget = ShardFinder(tokens.read.ensure()), 0

    def losses(self, known: WindowLosses, windows: np.ndarray) -> np.ndarray:
        """`windows` are ascending numbers in `known`."""
        if len(missing := windows[~known.stored[windows]]):
            self._score(known, missing)
        return known.loss[windows]

    @cached_property
    def _pool(self) -> ModelPool["Scorer"]:
        context, execution = self._context, self._context.settings.execution
        assert context.model and context.settings.scoring
        probe = Encoder(self._spec, allow_fast=False).encode(pa.array([PROBE_TEXT])).values
        load = partial(
            open_scorer,
            context.model,
            window=self._windowing.size,
            device=execution.device,
            precision=context.settings.scoring.precision,
            workers=execution.workers,
            probe=np.array([self._start, *probe]),
        )
        pool = self.enter_context(open_pool(load, context.workers(), device=execution.device))
        ((choice, self._budget),) = pool.map(describe, [None])
        log.info("%s: scoring with %s %s", context.name, context.model.name, choice)
        return pool

    @cached_property
    def _meter(self) -> Meter:
        return self.enter_context(self._context.track("scoring", 0, "tokens"))

    def _score(self, known: WindowLosses, missing: np.ndarray) -> None:
        """Saves a prefix of the batches, so that a later run forms the same batches from the rest."""
        results, meter = self._results(self._pool, known, missing), self._meter
        meter.total += int(known.tokens[missing].sum(dtype=np.int64))
        unsaved: list[tuple[np.ndarray, str]] = []
        done, saved, saved_at = 0, 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            losses = np.concatenate([losses for losses, _ in unsaved])
            precisions = np.repeat([precision for _, precision in unsaved], [len(losses) for losses, _ in unsaved])
            known.record(missing[saved : saved + len(losses)], losses, precisions)
            unsaved.clear()
            saved, saved_at = saved + len(losses), time.monotonic()
            save_manifest(_rate_file(self._context), _Rate(meter.rate))

        try:
            with closing(results):
                for losses, precision in results:
                    unsaved.append((losses, precision))
                    meter.advance(int(known.tokens[missing[done : done + len(losses)]].sum()))
                    done += len(losses)
                    if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        save()
        finally:
            if unsaved:
                save()

    def _results(
        self, pool: ModelPool["Scorer"], known: WindowLosses, missing: np.ndarray
    ) -> Generator[tuple[np.ndarray, str], None, None]:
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
        numbers, starts = np.unique(self._finder.numbers(records), return_index=True)
        shards = []
        for number, (start, stop) in zip(numbers, pairwise([*starts, len(records)]), strict=True):
            placed = self._finder.shards[number]
            tokens = self._tokens.ids_of(placed.shard.id)
            shards.append((tokens, records[start:stop] - placed.first_record, indices[start:stop]))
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
