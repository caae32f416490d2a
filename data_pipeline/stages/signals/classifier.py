"""A column from a `transformers` sequence classifier or regressor."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from data_pipeline.config.signals import ClassifierSignal
from data_pipeline.errors import UserError, naming
from data_pipeline.execution.model_pool import open_pool
from data_pipeline.scoring.labels import output_of
from data_pipeline.stages.signals.values import Classify, TextFinder, Texts, ValueStep
from data_pipeline.stages.text.by_text import Results
from data_pipeline.stages.text.columns import Columns
from data_pipeline.store.pretrained import MODEL_FILES, TOKENIZER_FILES, Pretrained, check_weights, resolve

if TYPE_CHECKING:
    from data_pipeline.scoring.classifier import Classifier

log = logging.getLogger(__name__)

GROUPS_PER_TASK = 4
VOCABULARIES = ("tokenizer*.json", "*vocab*", "*.model", "*.spm")


class RunClassifier(ValueStep):
    def __init__(self, columns: Columns, column: str, signal: ClassifierSignal) -> None:
        super().__init__(columns, column)
        self._signal = signal

    @cached_property
    def _files(self) -> Pretrained:
        signal = self._signal
        return resolve(self.context.output, signal.classifier, signal.revision, MODEL_FILES, f"{self.name}.classifier")

    @property
    def model_name(self) -> str:
        return self._signal.classifier

    def definition(self) -> ClassifierSignal:
        return self._signal.model_copy(update={"classifier": self._files.identity, "revision": None})

    def check(self) -> None:
        check_weights(self._files)
        folder = self._files.fetch(TOKENIZER_FILES)
        with naming(self.name):
            output_of(folder, self._signal.label, self.model_name)
            if not any(file for pattern in VOCABULARIES for file in folder.glob(pattern)):
                raise UserError(f"{self.model_name} has no tokenizer. Save the model's own beside it.")

    @contextmanager
    def open_model(self) -> Iterator[Classify]:
        context, execution, texts = self.context, self.context.settings.execution, TextFinder(self.read)
        options = self._signal.model_dump(exclude={"classifier", "revision"})
        load = partial(_open_classifier, self._files, **options, device=execution.device, workers=execution.workers)
        with open_pool(load, context.workers(), device=execution.device) as pool:
            ((choice, group),) = pool.map(_describe, [None])
            log.info("%s: classifying with %s %s", context.name, self.model_name, choice)

            def results(records: np.ndarray) -> Results:
                """A task has whole groups, so a cluster gives the same values as one process."""
                if classifier := pool.model:
                    with closing(classifier.classify(_each(texts.at(records)))) as groups:
                        yield from ((values, classifier.precision) for values in groups)
                    return
                size = group * GROUPS_PER_TASK
                tasks = (texts.at(records[at : at + size]) for at in range(0, len(records), size))
                yield from pool.map(_classify_all, tasks)

            yield results


def _open_classifier(model: Pretrained, **options: Any) -> AbstractContextManager["Classifier"]:
    from data_pipeline.scoring.classifier import Classifier

    return Classifier(model.fetch(MODEL_FILES), **options)


def _describe(classifier: "Classifier", _: None) -> tuple[str, int]:
    return classifier.choice, classifier.group


def _each(texts: list[Texts]) -> Iterator[str]:
    return (text for some in texts for text in some.read().to_pylist())


def _classify_all(classifier: "Classifier", texts: list[Texts]) -> tuple[np.ndarray, str]:
    return np.concatenate(list(classifier.classify(_each(texts)))), classifier.precision
