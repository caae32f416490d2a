"""The probability that a fastText classifier gives one label, for text prepared as DCLM prepares it.

The text is stripped and its lines are joined by spaces. fastText adds 0.00001 to each probability, passes over words
that start with `__label__`, and reads no further than a word `</s>`. So does this.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.classifiers.fasttext_file import PREFIX, read_layout
from data_pipeline.errors import UserError, one_line

MOST_LISTED = 20


def check_label(file: Path, label: str | None, name: str) -> str:
    """The label in full, if the file is a whole classifier that has it. Messages call the model `name`."""
    return _in_full(label, read_layout(file, name).labels, name)


class FastText:
    """A plain model is mapped, so that all processes share one copy. fastText itself loads any other."""

    def __init__(self, file: Path, label: str):
        self._file, layout = file, read_layout(file, str(file))
        label = _in_full(label, layout.labels, str(file))
        self._predict: Callable[[pa.ChunkedArray], np.ndarray]
        if layout.is_plain:
            from data_pipeline.classifiers.fasttext_mapped import MappedModel

            self._predict = MappedModel(file, layout, layout.labels.index(label)).probabilities
        else:
            import fasttext

            self._predict = partial(_by_library, fasttext.load_model(str(file)), label)

    def probabilities(self, texts: pa.ChunkedArray) -> np.ndarray:
        """It is 0 where fastText predicts nothing: for a text without a known word, if `</s>` is not one either."""
        probabilities = self._predict(texts)
        if np.isnan(probabilities).any():
            raise UserError(f"{self._file} has weights that are not numbers: it is damaged, or its training diverged.")
        return probabilities


def _in_full(label: str | None, labels: list[str], name: str) -> str:
    for full in () if label is None else (label, PREFIX + label):
        if full in labels:
            return full
    listed = one_line(", ".join(labels[:MOST_LISTED])) or "none"
    more = f" and {len(labels) - MOST_LISTED:,} more" if len(labels) > MOST_LISTED else ""
    fault = "needs a `label`, whose probability is the signal" if label is None else f"has no label {label!r}"
    raise UserError(f"{name} {fault}. Its labels: {listed}{more}.")


def _by_library(model: Any, label: str, texts: pa.ChunkedArray) -> np.ndarray:
    def probability(text: str) -> float:
        line = " ".join(text.strip().splitlines())
        try:
            # At the usual threshold of 0, a hierarchical softmax leaves out the least likely labels.
            labels, probabilities = model.predict(line, k=-1, threshold=-1, on_unicode_error="replace")
        except RuntimeError as error:
            if "NaN" not in str(error):
                raise
            return np.nan
        return probabilities[labels.index(label)] if labels else 0.0

    return np.fromiter((probability(text.as_py()) for text in texts), np.float64, len(texts))
