"""Tiny random models of many families, and the naive loop that scores are compared with."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from data_pipeline.scoring.scorer import Scorer
from data_pipeline.scoring.windows import Window

VOCABULARY = 1100
"""More than two tiles of the head, and not a whole number of them."""
WINDOW = 300
"""Longer than the windows of the load-time check, and than two blocks of attention."""

_COMMON = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 0}
_MHA = {"num_attention_heads": 4, "intermediate_size": 48, "max_position_embeddings": 512, "pad_token_id": None}
_GQA = {**_MHA, "num_key_value_heads": 2, "head_dim": 8}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "factor": 2.0}

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("packed", _GQA),
    "qwen2": ("packed", _GQA),
    "qwen3": ("packed", _GQA),
    "gpt2": ("packed", {"n_head": 4}),
    "gpt_neox": ("packed", _MHA),
    "phi": ("packed", _MHA),  # Its head has a bias.
    "gemma2": ("packed", {**_GQA, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.3, "sliding_window": 20}),
    "gemma3_text": ("packed", {**_GQA, "sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}),
    "granite": ("packed", {**_GQA, "logits_scaling": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2}),
    "cohere": ("packed", {**_GQA, "logit_scale": 0.5}),
    "mistral": ("packed", {**_GQA, "sliding_window": 200}),  # The probe never reaches this far.
    "mixtral": ("packed", {**_GQA, "num_local_experts": 4}),
    "mamba": ("single", {"state_size": 4}),
    "mamba2": ("single", {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 32}),
    "lfm2": ("single", {**_GQA, "layer_types": ["conv", "full_attention"]}),  # Its convolutions cross windows.
    "bloom": ("single", {"n_head": 4}),  # No attention interface.
    "gpt_oss": ("single", {**_GQA, "num_local_experts": 4, "num_experts_per_tok": 2}),  # Attention sinks.
    "phi3": ("single", {**_GQA, "original_max_position_embeddings": 256, "rope_parameters": _LONGROPE}),
}
"""Model type to the path that it should take and its settings."""


def save_model(family: str, folder: Path, *, spread: float = 0.15, **settings: Any) -> str:
    """Weights are far larger than at initialisation, so that every part of the model moves the loss."""
    config = AutoConfig.for_model(family, **{**_COMMON, **FAMILIES.get(family, ("", _MHA))[1], **settings})
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += spread * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(folder)


def random_windows(lengths: list[int], seed: int = 0) -> list[Window]:
    """Every third one has unscored context."""
    random = np.random.default_rng(seed)
    return [
        Window(np.r_[0, random.integers(10, VOCABULARY, size=length - 1)], length // 2 if at % 3 == 2 else length - 1)
        for at, length in enumerate(lengths)
    ]


PROBE = random_windows([200], seed=99)[0].tokens
WINDOWS = random_windows([WINDOW, 2, 65, 66, 17, 129, 3, 280, 190, WINDOW, 40])


@torch.inference_mode()
def naive_losses(folder: str, windows: list[Window]) -> np.ndarray:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    losses = []
    for tokens, scored in windows:
        ids = torch.tensor(tokens.astype(np.int64))
        log_probabilities = model(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
        losses.append(-log_probabilities.gather(1, ids[1:, None])[-scored:].double().sum().item())
    return np.array(losses)


def score(folder: str, windows: list[Window], **options: Any) -> np.ndarray:
    with open_scorer(folder, **options) as scorer:
        return np.concatenate(list(scorer.score(windows)))


def open_scorer(folder: str, **options: Any) -> Scorer:
    return Scorer(folder, **{"window": WINDOW, "device": "cpu", "precision": "fp32", "probe": PROBE, **options})


def token_error(actual: np.ndarray, expected: np.ndarray, windows: list[Window], shortest: int = 1) -> float:
    """The worst error of a window's mean loss, which is about the relative error of its perplexity."""
    scored = np.array([window.scored for window in windows])
    return (np.abs(actual - expected) / scored)[scored >= shortest].max()
