"""Gives each text one number, with any `transformers` sequence classifier or regressor."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.batches import batched
from data_pipeline.scoring.classifier_ways import Runner, Ways
from data_pipeline.scoring.cutting import Cutter
from data_pipeline.scoring.failures import gpu_errors, require_known
from data_pipeline.scoring.hardware import torch_threads
from data_pipeline.scoring.labels import output_of
from data_pipeline.scoring.loading import first_position, load_config, load_tokenizer, load_weights, quiet
from data_pipeline.scoring.padded import Text, by_length
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.text_model import TextModel
from data_pipeline.scoring.windows import context_length

_GROUP = {"cpu": 32, "cuda": 1024}
_SORTED_BATCHES = 64
"""So many batches' worth of windows are sorted by length at a time, which bounds a long text's memory."""
_UNSTATED_WINDOW = 512
_NO_LIMIT = 10**9
"""A tokenizer without a limit states a larger one."""


class _Batch(NamedTuple):
    windows: list[Text]
    ends_group_of: int = 0
    """After a group's batches comes an empty one, with the number of its texts."""


class Classifier(TextModel[Runner]):
    """A loaded and checked classifier. Use it as a context manager.

    `folder` holds the model, and `label` picks its output (see `labels.output_of`). `window` is the most tokens in one
    pass, special tokens included; by default, and at most, what the model can read. A text's first window is read, or
    with `average` all of them, whose outputs are then weighted by their tokens of the text. The other options are those
    of `Scorer`.
    """

    window: int
    group: int
    """How many texts are batched together."""

    def __init__(
        self,
        folder: Path,
        *,
        label: str | None = None,
        window: int | None = None,
        average: bool = False,
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
    ) -> None:
        self._output = output_of(folder, label, name := str(folder))
        super().__init__(folder, device, precision, workers)
        self.group = _GROUP[self._devices[0].type]
        # One thread, as when classifying: otherwise the number of cores could change which way is chosen.
        with quiet(), torch_threads(1):
            config = load_config(name)
            config.use_cache = False
            model = load_weights(AutoModelForSequenceClassification, name, config, "sequence classifier")
            tokenizer = load_tokenizer(name)
            self.window = _window(model, tokenizer, window)
            self._cutter = Cutter(tokenizer, self.window, whole=average)
            if self.window <= self._cutter.special:
                raise UserError(f"A window of {self.window} tokens leaves the model {folder} no room for text.")
            self._vocabulary = getattr(config.get_text_config(), "vocab_size", len(tokenizer))
            probe = [next(self._cutter.windows([text])) for text in (PROBE_TEXT, *PROBE_TEXT.split("\n\n"))]
            self._require_known(probe)
            ways = Ways(model, self._output, probe, self.window)
            fault = partial(ways.fault, may_round=precision == "bf16")
            self._start(model, ways.in_order(self._precisions), ways.build, fault, ways.reasons)

    def classify(self, texts: Iterable[str]) -> Generator[np.ndarray, None, None]:
        """One float64 array for each `group` consecutive texts, in order, with NaN for a text that has no tokens.

        Texts are read a few batches ahead, but a group's bits depend on its own texts alone. Closing the generator
        abandons the work in progress.
        """
        sums, weights = np.zeros((2, self.group))
        with gpu_errors(self._name), closing(self._crew.map(self._classify_batch, self._batches(texts))) as results:
            for (windows, count), values in results:
                for window, value in zip(windows, values, strict=True):
                    weight = len(window.tokens) - self._cutter.special
                    sums[window.row] += weight * value
                    weights[window.row] += weight
                if count:
                    yield sums[:count] / np.where(weights > 0, weights, np.nan)[:count]
                    sums, weights = np.zeros((2, self.group))

    def _batches(self, texts: Iterable[str]) -> Iterator[_Batch]:
        rest = iter(texts)
        while group := list(islice(rest, self.group)):
            windows = self._cutter.windows(group)
            if self._way.path == "padded":
                for some in batched(windows, _SORTED_BATCHES * self._budget):
                    yield from map(_Batch, by_length(some, self._budget))
            else:
                yield from map(_Batch, batched(windows, self._budget))
            yield _Batch([], len(group))

    def _classify_batch(self, runner: Runner, batch: _Batch) -> tuple[_Batch, np.ndarray]:
        if not batch.windows:
            return batch, np.empty(0)
        self._require_known(batch.windows)
        logits = runner.logits(batch.windows).cpu().numpy()
        if not np.isfinite(logits).all():
            raise UserError(f"The model {self._name} gave an output that is not finite, in {self.precision}.")
        return batch, self._output.of(logits)

    def _require_known(self, windows: list[Text]) -> None:
        require_known(np.concatenate([window.tokens for window in windows]), self._vocabulary, self._name)


def _window(model: PreTrainedModel, tokenizer: Any, wanted: int | None) -> int:
    context = context_length(model.config.to_dict())
    limit = min(tokenizer.model_max_length, context - first_position(model) if context else _NO_LIMIT)
    if wanted is None:
        return _UNSTATED_WINDOW if limit >= _NO_LIMIT else int(limit)
    return int(min(wanted, limit))
