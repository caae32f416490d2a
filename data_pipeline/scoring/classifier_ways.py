"""The ways of running a classifier, fastest first, and how each is compared with its own fp32 forward pass."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.checks import obstacle_to_packing
from data_pipeline.scoring.engine import in_halves
from data_pipeline.scoring.failures import first_line
from data_pipeline.scoring.labels import Output
from data_pipeline.scoring.loading import replica
from data_pipeline.scoring.packed import POOLINGS, Head, PackedClassifier
from data_pipeline.scoring.padded import PaddedModel, Text, Way

log = logging.getLogger(__name__)

_AIM = 0.02
_BEYOND_PROBE = 3
"""How much further off than the probe's worst text the worst of many is taken to be. Of 150, it was twice as far."""
_TOLERANCE = {"bf16": _AIM / _BEYOND_PROBE, "fp32": 0.001}
"""Of the output, on the probe."""
_RECHECKED_TOLERANCE = 0.04
"""With a larger error, even probabilities of 0.96 would be read twice."""
_FP32_ROUNDING = 1e-5
"""Relative to the largest logit, for a regressor of large numbers."""


class PaddedClassifier(PaddedModel):
    def __init__(self, model: PreTrainedModel, way: Way, device: torch.device) -> None:
        # In bf16 a logit of 8 would be off by up to 0.03 from its last rounding alone.
        head = [name for name, child in model.named_children() if child is not model.base_model]
        super().__init__(model, way, device, exact=head if model.base_model is not model else ())

    @torch.inference_mode()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        """(texts, labels), in fp32, on the device. A batch that does not fit is split."""
        if self.way.path == "single":
            return torch.cat([self._logits([text]) for text in texts])
        return in_halves(self._logits, texts)

    def _logits(self, texts: Sequence[Text]) -> Tensor:
        return self.run(texts)[0].logits.float()


class Rechecked:
    """Rounding moves a probability near 0 or 1 very little, so only the other texts are read again in fp32."""

    def __init__(self, way: Way, rough: "Runner", exact: "Runner", output: Output, error: float) -> None:
        """`error` is the rough one's on the probe, by `Output.worst_change`."""
        self.way, self.exact, self.error = way, exact, error
        self.device: torch.device = rough.device
        self._rough, self._output = rough, output

    @torch.inference_mode()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        """On the CPU."""
        logits = self._rough.logits(texts).cpu()
        probabilities = self._output.of(logits.numpy())
        # Log odds that are off by d move a probability p by at most p (1 - p) (exp(d) - 1).
        moved = probabilities * (1 - probabilities) * np.expm1(4 * _BEYOND_PROBE * self.error)
        if unsure := np.flatnonzero(moved > _AIM).tolist():
            logits[unsure] = self.exact.logits([texts[row] for row in unsure]).cpu()
        return logits


Runner = PackedClassifier | PaddedClassifier | Rechecked


class Ways:
    """`probe` has texts of several lengths, so that packing and padding are checked too."""

    def __init__(self, model: PreTrainedModel, output: Output, probe: Sequence[Text], window: int) -> None:
        self._model, self._output, self._probe, self._window = model, output, probe, window
        try:
            self._expected, hidden = _own_pass(model, probe)
        except Exception as error:  # Any architecture may be here, and each fails in its own way.
            raise UserError(f"The model {model.name_or_path} cannot classify a text: {first_line(error)}") from error
        if not np.isfinite(self._expected).all():
            raise UserError(f"The model {model.name_or_path} gives non-finite outputs on ordinary text, even in fp32.")
        self._pooling = self._find_pooling(hidden)
        self._paths, self.reasons = ["packed", "padded", "single"], []
        if obstacle := obstacle_to_packing(model.config.get_text_config(), window):
            self._paths, self.reasons = ["single"], [f"batches were not used: {obstacle}"]
        elif not self._pooling or probe[0].types is not None:
            why = "its tokens have types" if self._pooling else "its head pools in a way of its own"
            self._paths, self.reasons = ["padded", "single"], [f"packed texts were not used: {why}"]

    def in_order(self, precisions: Sequence[str]) -> list[Way]:
        """A path's fp32 comes before the next path's bf16, which could pass the probe only by luck."""
        routes = [(True, path) for path in self._paths] + [(False, path) for path in self._paths if path != "packed"]
        kinds = [(precision, False) for precision in precisions]
        if len(precisions) > 1 and self._output.function != "raw":
            kinds.insert(1, ("bf16", True))
        return [Way(precision, *route, rechecked) for route in routes for precision, rechecked in kinds]

    def build(self, way: Way, device: torch.device) -> Runner:
        if way.rechecked:
            rough, exact = (self.build(Way(kind, way.swapped, way.path), device) for kind in ("bf16", "fp32"))
            return Rechecked(way, rough, exact, self._output, self._error(rough.logits(self._probe)))
        if way.path == "packed":
            return PackedClassifier(self._model, way, device, self._pooling)
        return PaddedClassifier(self._model, way, device)

    def fault(self, runner: Runner, may_round: bool = False) -> str | None:
        """With `may_round`, bf16's error is accepted, as long as the same way is right in fp32."""
        if isinstance(runner, Rechecked):
            return self.fault(runner.exact) if runner.error <= _RECHECKED_TOLERANCE else _off_by(runner.error)
        if isinstance(runner, PackedClassifier):
            runner.require_apart(self._probe[0], self._window)
        error = self._error(runner.logits(self._probe))
        log.debug("%s: the output is off by up to %.5f", runner.way, error)
        if error <= self._tolerance(runner.way.precision):
            return None
        if may_round and np.isfinite(error):
            return self.fault(self.build(runner.way._replace(precision="fp32"), runner.device))
        return _off_by(error)

    def _error(self, logits: Tensor) -> float:
        return self._output.worst_change(logits.cpu().numpy() - self._expected)

    def _tolerance(self, precision: str) -> float:
        return max(_TOLERANCE[precision], _FP32_ROUNDING * np.abs(self._expected).max())

    @torch.inference_mode()
    def _find_pooling(self, hidden: list[Tensor]) -> str:
        """The one with which the head gives the model's own logits. Empty if there is none."""
        errors = {}
        for pooling in POOLINGS:
            with suppress(Exception):  # A head that needs more than hidden states.
                head = Head(self._model, pooling, torch.device("cpu"))
                errors[pooling] = self._error(head(torch.cat(hidden), self._probe))
        fitting = [pooling for pooling, error in errors.items() if error <= self._tolerance("fp32")]
        return min(fitting, key=errors.__getitem__, default="")


def _off_by(error: float) -> str:
    return f"its output could be off by {error:.3f}"


@torch.inference_mode()
def _own_pass(model: PreTrainedModel, probe: Sequence[Text]) -> tuple[np.ndarray, list[Tensor]]:
    """The logits, one text at a time, and each text's last hidden states."""
    model, hidden, logits = replica(model), [], []
    model.base_model.register_forward_hook(lambda _module, _inputs, output: hidden.append(output[0][0]))
    for text in probe:
        ids = torch.from_numpy(text.tokens)[None]
        types = {} if text.types is None else {"token_type_ids": torch.from_numpy(text.types)[None]}
        logits.append(model(input_ids=ids, attention_mask=torch.ones_like(ids), **types).logits)
    return torch.cat(logits).numpy(), hidden
