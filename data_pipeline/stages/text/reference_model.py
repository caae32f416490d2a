"""Runs the reference model over the windows that the ledger lacks, saving as it goes."""

import json
import logging
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.execution.held import Held, holding
from data_pipeline.progress import Meter
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.windows import Windowing, context_length
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.rates import note_rate
from data_pipeline.stages.results import Encoded, Files, ShardFinder
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.stages.text.window_lists import WindowList, describe, open_scorer, score_all, whole_batches
from data_pipeline.stages.tokenizers import model_tokenizer
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import TOKENIZER_FILES
from data_pipeline.tokenization.encoder import Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

if TYPE_CHECKING:
    from data_pipeline.scoring.scorer import Scorer

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 20


def windowing_of(build: Build) -> Windowing:
    assert build.model and build.settings.scoring
    config = build.model.fetch(TOKENIZER_FILES) / "config.json"
    try:
        context = context_length(json.loads(config.read_bytes()))
    except (OSError, ValueError):
        raise UserError(f"scoring.model: {build.model.name} is not a model: it has no readable config.json") from None
    scoring = build.settings.scoring
    return Windowing(min(scoring.window, context or scoring.window), scoring.overlap)


def scores_folder(build: Build, spec: TokenizerSpec) -> Place:
    """Named by all that decides a window's loss. `spec` is the model's tokenizer."""
    scoring = build.recipe["scoring"] | {"adaptive": None, "window": windowing_of(build).size}
    return build.work / "scores" / fingerprint(VERSIONS["score"], scoring, spec.encoding, start_token(spec))


def start_token(spec: TokenizerSpec) -> int:
    start = spec.eod if spec.bos is None else spec.bos
    if start is None:
        raise UserError("scoring.model: its tokenizer has neither a BOS nor an EOS token to start a window with")
    return start


class ReferenceModel(ExitStack):
    """Loads the model only if some window turns out to be missing. `encoded` is the corpus in its tokens."""

    def __init__(self, build: Build, files: Files, encoded: Encoded) -> None:
        super().__init__()
        self._build, self._encoded, self._spec = build, encoded, model_tokenizer(build).spec
        self._windowing, self._start = windowing_of(build), start_token(self._spec)
        self._finder, self._budget = ShardFinder(files), 0

    def losses(self, ledger: Ledger, windows: np.ndarray) -> np.ndarray:
        """`windows` are ascending numbers in the ledger."""
        if len(missing := windows[~ledger.stored[windows]]):
            self._score(ledger, missing)
        return ledger.loss[windows]

    @cached_property
    def _held(self) -> Held["Scorer"]:
        build, execution = self._build, self._build.settings.execution
        assert build.model and build.settings.scoring
        probe = Encoder(self._spec, allow_fast=False).encode(pa.array([PROBE_TEXT])).values
        load = partial(
            open_scorer,
            build.model,
            window=self._windowing.size,
            device=execution.device,
            precision=build.settings.scoring.precision,
            workers=execution.workers,
            probe=np.array([self._start, *probe]),
        )
        held = self.enter_context(holding(load, build.workers, device=execution.device))
        ((device, precision, self._budget),) = held.map(describe, [None])
        log.info("%s: scoring with %s on %s in %s", build.name, build.model.name, device, precision)
        return held

    @cached_property
    def _meter(self) -> Meter:
        return self.enter_context(self._build.track("scoring", 0, "tokens"))

    def _score(self, ledger: Ledger, missing: np.ndarray) -> None:
        """Saves a prefix of the batches, so that a later run forms the same batches from the rest."""
        results, meter = self._results(self._held, ledger, missing), self._meter
        meter.total += int(ledger.tokens[missing].sum(dtype=np.int64))
        unsaved: list[tuple[np.ndarray, str]] = []
        done, saved, saved_at = 0, 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            losses = np.concatenate([losses for losses, _ in unsaved])
            precisions = np.repeat([precision for _, precision in unsaved], [len(losses) for losses, _ in unsaved])
            ledger.record(missing[saved : saved + len(losses)], losses, precisions)
            unsaved.clear()
            saved, saved_at = saved + len(losses), time.monotonic()
            note_rate(self._build, meter.rate)

        try:
            with closing(results):
                for losses, precision in results:
                    unsaved.append((losses, precision))
                    meter.advance(int(ledger.tokens[missing[done : done + len(losses)]].sum()))
                    done += len(losses)
                    if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        save()
        finally:
            if unsaved:
                save()

    def _results(
        self, held: Held["Scorer"], ledger: Ledger, missing: np.ndarray
    ) -> Generator[tuple[np.ndarray, str], None, None]:
        """Losses with their precision, in order: from this process batch by batch, from a cluster task by task."""
        if scorer := held.model:
            with closing(scorer.score(self._listed(ledger, missing))) as batches:
                yield from ((losses, scorer.precision) for losses in batches)
            return
        sizes = 1 + ledger.tokens[missing] + self._windowing.overlap * (ledger.index[missing] > 0)
        tasks = (self._listed(ledger, missing[part]) for part in whole_batches(sizes, self._budget))
        yield from held.map(score_all, tasks)

    def _listed(self, ledger: Ledger, windows: np.ndarray) -> WindowList:
        records, indices = ledger.records[ledger.document[windows]], ledger.index[windows]
        numbers, starts = np.unique(self._finder.numbers(records), return_index=True)
        shards = []
        for number, (start, stop) in zip(numbers, pairwise([*starts, len(records)]), strict=True):
            placed = self._finder.shards[number]
            tokens = self._build.tokens_of(self._encoded.folder, placed.shard.id)
            shards.append((tokens, records[start:stop] - placed.first_record, indices[start:stop]))
        return WindowList(self._windowing, self._start, self._spec.dtype, shards)
