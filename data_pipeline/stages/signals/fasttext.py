"""A column from a fastText classifier: the probability of one label."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_pipeline.classifiers.fasttext_file import PREFIX
from data_pipeline.config.signals import FASTTEXT_ENDINGS, FastTextSignal
from data_pipeline.errors import UserError, naming
from data_pipeline.progress import some
from data_pipeline.stages.signals.values import Classify, Texts, ValueStep
from data_pipeline.stages.text.columns import Columns
from data_pipeline.store.pretrained import Pretrained, on_hub, resolve

if TYPE_CHECKING:
    from data_pipeline.classifiers.fasttext import FastText

COST = 5
PATTERNS = [f"*{ending}" for ending in FASTTEXT_ENDINGS]


class RunFastText(ValueStep):
    def __init__(self, columns: Columns, column: str, signal: FastTextSignal) -> None:
        super().__init__(columns, column)
        self._signal, self._is_local = signal, os.path.isabs(signal.fasttext)

    @cached_property
    def _files(self) -> Pretrained:
        signal, setting = self._signal, f"{self.name}.fasttext"
        if self._is_local and os.path.isdir(signal.fasttext):
            raise UserError(f"{setting}: {signal.fasttext} is a folder. Give the model's own file.")
        return resolve(self.context.output, signal.fasttext, signal.revision, PATTERNS, setting)

    @cached_property
    def _file(self) -> str | None:
        """Its name in the repository on the hub."""
        if self._is_local or self._signal.file:
            return self._signal.file
        if len(names := sorted(on_hub(self._files, PATTERNS))) != 1:
            cause = f"has several files ({some(names)}). Choose one with `file`" if names else "has no fastText file"
            raise UserError(f"{self._files.setting}: {self.model_name} {cause}.")
        return names[0]

    @property
    def model_name(self) -> str:
        return self._signal.fasttext

    def definition(self) -> FastTextSignal:
        label = self._signal.label and self._signal.label.removeprefix(PREFIX)
        return self._signal.model_copy(update={"fasttext": self._files.identity, "revision": None, "label": label})

    def check(self) -> None:
        _ = self._label

    @contextmanager
    def open_model(self) -> Iterator[Classify]:
        classify = partial(_probabilities, self._files, self._file, self._label)
        try:
            yield self.in_workers(classify, COST, *([self.model_name] if self._is_local else []))
        finally:
            _load.cache_clear()

    @cached_property
    def _label(self) -> str:
        from data_pipeline.classifiers.fasttext import check_label

        file = _fetch(self._files, self._file)
        with naming(self.name):
            return check_label(file, self._signal.label, self.model_name)


def _fetch(model: Pretrained, file: str | None) -> Path:
    path = model.fetch([file]) / file if file else model.fetch(PATTERNS)
    if not path.is_file():
        raise UserError(f"{model.setting}: {model.name} has no file {file}.")
    return path


@lru_cache(maxsize=1)
def _load(model: Pretrained, file: str | None, label: str) -> "FastText":
    from data_pipeline.classifiers.fasttext import FastText

    return FastText(_fetch(model, file), label)


def _probabilities(model: Pretrained, file: str | None, label: str, texts: Texts) -> np.ndarray:
    return _load(model, file, label).probabilities(texts.read())
