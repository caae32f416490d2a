"""Loads a text encoder, and finds the fastest way of running it that agrees with its own fp32 forward pass."""

import logging
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForTextEncoding,
    AutoTokenizer,
    PreTrainedModel,
)

from data_pipeline.errors import UserError
from data_pipeline.scoring.batches import sent
from data_pipeline.scoring.engine import DTYPES, heed_abandonment, in_halves
from data_pipeline.scoring.failures import cause, first_line, no_way, not_used
from data_pipeline.scoring.hardware import hardware_reasons, has_native_bf16
from data_pipeline.scoring.layers import swap_layers
from data_pipeline.scoring.loading import load_config, load_weights, replica

log = logging.getLogger(__name__)

_LEAST_COSINE = 0.9997
"""On the probe: stricter than the 0.999 that is the aim, since the worst of many chunks is further off."""


class Text(NamedTuple):
    row: int
    tokens: np.ndarray
    """In the encoder's own ids, with its special tokens."""


class Way(NamedTuple):
    pooling: str
    precision: str
    swapped: bool
    """Whether the layers are replaced by scoring's faster ones."""

    @property
    def name(self) -> str:
        return f"{self.precision} with {'fused' if self.swapped else 'its own'} layers"


def load_encoder(folder: str) -> tuple[PreTrainedModel, Any]:
    """The model, in fp32 on the CPU, and its tokenizer."""
    config = load_config(folder)
    known = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
    # A checkpoint that was trained with another head has no pooler, and none is used here.
    model = load_weights(AutoModelForTextEncoding if known else AutoModel, folder, config, "encoder", ("pooler.",))
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise UserError(f"Cannot load the tokenizer of the model {folder}: {first_line(error)}") from error
    # Where its files are missing, transformers makes up a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"Cannot load the tokenizer of the model {folder}: it has no vocabulary file")
    return model, tokenizer


class VectorEncoder:
    """One way of running a model on one device. Many threads may use it."""

    def __init__(self, model: PreTrainedModel, way: Way, device: torch.device) -> None:
        self.way, self.device = way, device
        self._pad = getattr(model.config, "pad_token_id", None) or 0
        body = replica(model)
        if way.swapped:
            swap_layers(body, DTYPES[way.precision], device, keep=body)
        heed_abandonment(body)
        self._body, self._local = replica(body, device), threading.local()

    @torch.inference_mode()
    def vectors(self, texts: Sequence[Text]) -> Tensor:
        """The texts' vectors, of unit length, in fp32, on the device. A batch that does not fit is split."""
        return in_halves(self._vectors, texts)

    def _vectors(self, texts: Sequence[Text]) -> Tensor:
        # Some models keep state in their modules during a pass, so each thread has modules of its own.
        if not hasattr(self._local, "body"):
            self._local.body = replica(self._body)
        lengths = np.array([len(text.tokens) for text in texts])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, self._pad)
        ids[real] = np.concatenate([text.tokens for text in texts])
        mask = sent(real.astype(np.int64), self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.way.precision == "bf16"):
            hidden = self._local.body(input_ids=sent(ids, self.device), attention_mask=mask).last_hidden_state.float()
        if self.way.pooling == "mean":
            pooled = (hidden * mask[..., None]).sum(1)
        else:
            at = np.zeros_like(lengths) if self.way.pooling == "cls" else lengths - 1
            pooled = hidden.flatten(0, 1)[sent(np.arange(len(texts)) * real.shape[1] + at, self.device)]
        return torch.nn.functional.normalize(pooled)


def choose_encoder(
    model: PreTrainedModel, probe: Sequence[Text], pooling: str, precision: str, device: torch.device
) -> tuple[VectorEncoder, int, list[str]]:
    """The encoder, the width of its vectors, and why no faster one was chosen.

    The probe's texts differ in length, so padding is checked too.
    """
    try:
        reference = VectorEncoder(model, Way(pooling, "fp32", swapped=False), torch.device("cpu"))
        expected = torch.cat([reference.vectors([text]) for text in probe])
    except Exception as error:  # Any architecture may be here, and each fails in its own way.
        raise UserError(f"The model {model.name_or_path} is not a text encoder: {first_line(error)}") from error
    try_bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    failures, ran = {}, False
    for kind in ["bf16", "fp32"] if try_bf16 and precision == "auto" else ["bf16" if try_bf16 else "fp32"]:
        for way in (Way(pooling, kind, swapped=True), Way(pooling, kind, swapped=False)):
            try:
                encoder = VectorEncoder(model, way, device)
                cosine = (encoder.vectors(probe).cpu() * expected).sum(1).min().item()
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                log.debug("%s does not run: %r", way, error)
                failures[way.name] = cause(error)
                continue
            log.debug("%s: the least cosine with fp32 is %.6f", way, cosine)
            # Asked for by name, bf16 may round as it will, but must still be the same model.
            if cosine >= (0.98 if precision == "bf16" else _LEAST_COSINE):
                return encoder, expected.shape[1], [*hardware_reasons(device, try_bf16, precision), *not_used(failures)]
            failures[way.name], ran = f"its vectors have a cosine of {cosine:.4f} with the model's own", True
    raise no_way(model.name_or_path, device, not_used(failures), ran)
