"""Loads a text encoder, pools its hidden states, and compares a way of running it with its own fp32 forward pass."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding, PreTrainedModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.batches import sent
from data_pipeline.scoring.engine import in_halves
from data_pipeline.scoring.failures import first_line
from data_pipeline.scoring.loading import load_config, load_weights
from data_pipeline.scoring.padded import PaddedModel, Text, Way

log = logging.getLogger(__name__)

_LEAST_COSINE = 0.9997
"""On the probe: stricter than the 0.999 that is the aim, since the worst of many chunks is further off."""


def load_encoder(folder: str) -> PreTrainedModel:
    """In fp32, on the CPU."""
    config = load_config(folder)
    known = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
    # A checkpoint that was trained with another head has no pooler, and none is used here.
    return load_weights(AutoModelForTextEncoding if known else AutoModel, folder, config, "encoder", ("pooler.",))


class VectorEncoder(PaddedModel):
    def __init__(self, model: PreTrainedModel, pooling: str, way: Way, device: torch.device) -> None:
        super().__init__(model, way, device)
        self._pooling = pooling

    @torch.inference_mode()
    def vectors(self, texts: Sequence[Text]) -> Tensor:
        """The texts' vectors, of unit length, in fp32, on the device. A batch that does not fit is split."""
        return in_halves(self._vectors, texts)

    def _vectors(self, texts: Sequence[Text]) -> Tensor:
        output, mask = self.run(texts)
        hidden = output.last_hidden_state.float()
        if self._pooling == "mean":
            pooled = (hidden * mask[..., None]).sum(1)
        else:
            at = [0 if self._pooling == "cls" else len(text.tokens) - 1 for text in texts]
            pooled = hidden.flatten(0, 1)[sent(np.arange(len(texts)) * mask.shape[1] + at, self.device)]
        return torch.nn.functional.normalize(pooled)


def own_vectors(model: PreTrainedModel, pooling: str, probe: Sequence[Text]) -> Tensor:
    """By the model as it is, one text at a time."""
    try:
        reference = VectorEncoder(model, pooling, Way("fp32", swapped=False), torch.device("cpu"))
        return torch.cat([reference.vectors([text]) for text in probe])
    except Exception as error:  # Any architecture may be here, and each fails in its own way.
        raise UserError(f"The model {model.name_or_path} is not a text encoder: {first_line(error)}") from error


def fault(probe: Sequence[Text], expected: Tensor, precision: str, encoder: VectorEncoder) -> str | None:
    """The probe's texts differ in length, so padding is checked too. `precision` is the one asked for."""
    cosine = (encoder.vectors(probe).cpu() * expected).sum(1).min().item()
    log.debug("%s: the least cosine with fp32 is %.6f", encoder.way, cosine)
    # Asked for by name, bf16 may round as it will, but must still be the same model.
    if cosine >= (0.98 if precision == "bf16" else _LEAST_COSINE):
        return None
    return f"its vectors have a cosine of {cosine:.4f} with the model's own"
