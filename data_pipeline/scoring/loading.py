"""Loads a model in fp32, from safetensors alone, and refuses whatever would give wrong results."""

import copy
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import logging

from data_pipeline.errors import UserError
from data_pipeline.scoring.failures import first_line
from data_pipeline.scoring.probe import PROBE_TEXT

Module = TypeVar("Module", bound=nn.Module)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' progress bars and advice, which concern training and generation."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            logging.disable_progress_bar()
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _weights_only() -> Iterator[None]:
    """Left to itself, transformers runs kernels from the hub, and asks a bot there to convert pickled weights."""
    settings = {"USE_HUB_KERNELS": "NO", "DISABLE_SAFETENSORS_CONVERSION": "1"}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


def load_model(name: str) -> PreTrainedModel:
    """The causal language model in a folder or on the hub."""
    return load_weights(AutoModelForCausalLM, name, causal_config(name, name), "causal language model")


def causal_config(folder: str, name: str) -> PreTrainedConfig:
    """Raises if the config alone shows another kind of model. A classifier would load, with its embeddings as head."""
    config = load_config(folder)
    is_classifier = any(kind.endswith("Classification") for kind in config.architectures or ())
    reads_ahead = type(config) in MODEL_FOR_MASKED_LM_MAPPING and getattr(config, "is_decoder", None) is False
    if config.is_encoder_decoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or is_classifier or reads_ahead:
        raise _not_causal(name, config)
    return config


@_weights_only()
def load_weights(
    auto_class: Any, name: str, config: PreTrainedConfig, kind: str, unused: tuple[str, ...] = ()
) -> PreTrainedModel:
    """On the CPU, with its own attention. Weights whose names start with one of `unused` may be absent."""
    # PyTorch's fused attention has no soft cap.
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    try:
        model, report = auto_class.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            # Naming one, even None, overrides a config.json that asks for a kernel from the hub.
            attn_implementation="eager" if capped else None,
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise UserError(f"Cannot load the safetensors weights of the model {name}: {first_line(error)}") from error
    missing = [key for key in report["missing_keys"] if not key.startswith(unused)]
    if random := sorted([*missing, *(key for key, *_ in report["mismatched_keys"])]):
        raise UserError(
            f"The model {name} lacks {len(random)} weights of the shapes that its config.json describes, such as "
            f"{random[0]}. They would be random. Use a complete {kind}."
        )
    model.config.return_dict = True
    return model.eval().requires_grad_(False)


def load_tokenizer(folder: str) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise UserError(f"Cannot load the tokenizer of the model {folder}: {first_line(error)}") from error
    # Where its files are missing, transformers makes up a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"Cannot load the tokenizer of the model {folder}: it has no vocabulary file")
    return tokenizer


@torch.inference_mode()
def require_causal(model: PreTrainedModel) -> None:
    """transformers loads BERT and its kin as "causal" models, though they read ahead; only behaviour tells."""
    logits = model(input_ids=torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]]), use_cache=False).logits[:, :2]
    if (logits[0] - logits[1]).abs().max() > 1e-4 * logits.abs().max():
        raise _not_causal(model.name_or_path, model.config)


def vocabulary_size(model: Any) -> int:
    """The number of ids that the model can both read and predict."""
    return min(len(model.get_input_embeddings().weight), len(model.get_output_embeddings().weight))


def first_position(model: PreTrainedModel) -> int:
    """RoBERTa and its kin count positions from after their padding token's id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def replica(module: Module, device: torch.device | None = None) -> Module:
    """A copy that can be changed freely. It shares the original's parameters, unless they move to another device."""
    copies: dict[int, Any] = {id(buffer): buffer.to(device, copy=True) for buffer in module.buffers()}
    for parameter in module.parameters():
        copies[id(parameter)] = nn.Parameter(parameter.to(device), requires_grad=False)
    return copy.deepcopy(module, copies)


def default_probe(name: str, vocabulary: int) -> np.ndarray:
    """`PROBE_TEXT` by the model's own tokenizer or, for a model without one, seeded random ids."""
    with suppress(OSError, ValueError, ImportError, TypeError):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        tokens = np.array([start, *tokenizer.encode(PROBE_TEXT, add_special_tokens=False)], dtype=np.int64)
        # Where its files are missing, transformers makes up a tokenizer that knows next to no tokens.
        if len(np.unique(tokens)) > 16:
            return tokens
    return np.random.default_rng(0).integers(vocabulary, size=256)


@_weights_only()
def load_config(name: str) -> PreTrainedConfig:
    try:
        stated, _ = PreTrainedConfig.get_config_dict(name)
        if "auto_map" in stated and stated.get("model_type") not in CONFIG_MAPPING:
            raise UserError(f"The model {name} needs its own remote code, which is never run. Choose another model.")
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the config.json of the model {name}: {first_line(error)}") from error


def _not_causal(name: str | None, config: PreTrainedConfig) -> UserError:
    return UserError(
        f"The model {name} ({config.model_type}) is not a causal language model, so it gives no perplexity. "
        "Choose one that predicts the next token, such as HuggingFaceTB/SmolLM2-135M."
    )
