"""Which number a classifier gives for a text, from its config.json alone. Imports no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data_pipeline.errors import UserError

_LISTED = 30


@dataclass(frozen=True)
class Output:
    index: int
    """Of the logit."""
    function: Literal["raw", "sigmoid", "softmax"]
    description: str

    def of(self, logits: np.ndarray) -> np.ndarray:
        """From (texts, labels) to (texts,), in float64."""
        logits = logits.astype(np.float64)
        own = logits[:, self.index]
        if self.function == "raw":
            return own
        total = np.logaddexp(own, 0) if self.function == "sigmoid" else np.logaddexp.reduce(logits, axis=1)
        return np.exp(own - total)

    def worst_change(self, errors: np.ndarray) -> float:
        """How far these errors of the logits would move the output where it is steepest: at a probability of 0.5."""
        own = errors[:, [self.index]]
        moved = np.abs(errors - own if self.function == "softmax" else own).max()
        return float(moved if self.function == "raw" else moved / 4)


def output_of(folder: Path, label: str | None, name: str) -> Output:
    """Refuses a model that is no classifier, and a label that picks nothing. `name` is the model's, for messages."""
    config = _classifier_config(folder, name)
    labels, problem = _labels(config), config.get("problem_type")
    independent = problem == "multi_label_classification"
    if len(labels) == 1 and label is None:
        return Output(0, "raw", "its one output")
    if len(labels) == 1 and not independent:
        raise UserError(f"The model {name} gives one number and has no classes, so remove the label {label!r}.")
    listed = ", ".join(labels[:_LISTED]) + (f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else "")
    if label is None:
        raise UserError(f"The model {name} has {len(labels)} outputs. Set label to one of: {listed}.")
    if label not in labels:
        raise UserError(f"The model {name} has no label {label!r}. Its labels are: {listed}.")
    if labels.count(label) > 1:
        raise UserError(f"The model {name} has several outputs named {label!r}. Rename them in its config.json.")
    if problem == "regression":
        return Output(labels.index(label), "raw", f"its output {label}")
    return Output(labels.index(label), "sigmoid" if independent else "softmax", f"the probability of {label}")


def _classifier_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if not isinstance(config, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UserError(f"Cannot read the config.json of the model {name}: {reason}") from None
    # Even where transformers has a class of that name, it would compute something else.
    if "AutoModelForSequenceClassification" in (config.get("auto_map") or ()):
        raise UserError(f"The model {name} needs its own remote code, which is never run. Choose another model.")
    kinds = config.get("architectures") or []
    # Old files name no architecture. Loading then tells whether the weights have a head.
    if not any(kind.endswith("ForSequenceClassification") for kind in kinds) and (kinds or "id2label" not in config):
        raise UserError(
            f"The model {name} ({kinds[0] if kinds else 'of no stated architecture'}) is not a sequence classifier or "
            "regressor. Choose one that is, such as HuggingFaceFW/fineweb-edu-classifier."
        )
    return config


def _labels(config: dict[str, Any]) -> list[str]:
    """In the order of the logits. transformers leaves its default, two unnamed labels, out of the file."""
    named = config.get("id2label") or {}
    count = config.get("num_labels") or len(named) or 2
    return [str(named.get(str(index), f"LABEL_{index}")) for index in range(count)]
