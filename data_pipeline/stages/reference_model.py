"""Runs the reference model over the windows that the ledger lacks, saving as it goes."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.progress import Meter
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.windows import Window, Windowing, context_length
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.ledger import Ledger
from data_pipeline.stages.pretrained import MODEL_FILES, TOKENIZER_FILES
from data_pipeline.stages.rates import note_rate
from data_pipeline.stages.results import Encoded, Files
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_table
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
    """Loads the model only if some window turns out to be missing. `records` are the ledger's documents."""

    def __init__(
        self,
        build: Build,
        files: Files,
        encoded: Encoded,
        spec: TokenizerSpec,
        windowing: Windowing,
        records: np.ndarray,
        ledger: Ledger,
    ) -> None:
        super().__init__()
        self._build, self._files, self._encoded, self._spec = build, files, encoded, spec
        self._windowing, self._records, self._ledger = windowing, records, ledger
        self._start = start_token(spec)

    def losses(self, windows: np.ndarray) -> np.ndarray:
        """`windows` are ascending numbers in the ledger."""
        if len(missing := windows[~self._ledger.stored[windows]]):
            self._score(missing)
        return self._ledger.loss[windows]

    @cached_property
    def _scorer(self) -> "Scorer":
        from data_pipeline.scoring.scorer import Scorer

        build = self._build
        assert build.model and build.settings.scoring
        probe = Encoder(self._spec, allow_fast=False).encode(pa.array([PROBE_TEXT])).values
        scorer = Scorer(
            str(build.model.fetch(MODEL_FILES)),
            window=self._windowing.size,
            device=build.settings.execution.device,
            precision=build.settings.scoring.precision,
            workers=build.settings.execution.workers,
            probe=np.array([self._start, *probe]),
        )
        log.info("%s: scoring with %s on %s in %s", build.name, build.model.name, scorer.device, scorer.precision)
        return self.enter_context(scorer)

    @cached_property
    def _meter(self) -> Meter:
        return self.enter_context(self._build.track("scoring", 0, "tokens"))

    def _score(self, missing: np.ndarray) -> None:
        """Saves a prefix of the batches, so that a later run forms the same batches from the rest."""
        scorer, meter, ledger = self._scorer, self._meter, self._ledger
        meter.total += int(ledger.tokens[missing].sum(dtype=np.int64))
        unsaved: list[np.ndarray] = []
        done, saved, saved_at = 0, 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            losses = np.concatenate(unsaved)
            ledger.record(missing[saved : saved + len(losses)], losses, scorer.precision)
            unsaved.clear()
            saved, saved_at = saved + len(losses), time.monotonic()
            note_rate(self._build, meter.rate)

        try:
            with closing(scorer.score(self._windows(missing))) as batches:
                for losses in batches:
                    unsaved.append(losses)
                    meter.advance(int(ledger.tokens[missing[done : done + len(losses)]].sum()))
                    done += len(losses)
                    if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        save()
        finally:
            if unsaved:
                save()

    def _windows(self, missing: np.ndarray) -> Iterator[Window]:
        records = self._records[self._ledger.document[missing]]
        for placed in self._files.shards():
            start, stop = np.searchsorted(records, [placed.records.start, placed.records.stop])
            if start < stop:
                column = read_table(self._build.tokens_of(self._encoded.folder, placed.shard.id), ["ids"])["ids"]
                ids = Ragged.from_arrow(column, self._spec.dtype)
                for record, index in zip(records[start:stop], self._ledger.index[missing[start:stop]], strict=True):
                    yield self._windowing.cut(ids[record - placed.first_record], index, self._start)
