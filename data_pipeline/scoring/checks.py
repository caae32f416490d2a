"""Chooses a model's path and precision, by comparing them with its own fp32 forward pass."""

import numpy as np
import torch
from transformers import PreTrainedModel

from data_pipeline.scoring.engine import Engine
from data_pipeline.scoring.head import find_logit_rule
from data_pipeline.scoring.windows import Window


@torch.inference_mode()
def choose_engine(model: PreTrainedModel, probe: np.ndarray, window: int, precisions: list[str]) -> Engine:
    half = min(window, len(probe) // 2 + 1)
    pieces = [probe[:half], np.concatenate([probe[:1], probe[half : 2 * half - 1]])]
    windows = [Window(piece, len(piece) - 1) for piece in pieces]
    expected = torch.cat([_own_losses(model, piece) for piece in pieces])
    rule = find_logit_rule(model)
    try:
        path = (
            "packed"
            if (Engine(model, "packed", "fp32", rule).token_losses(windows) - expected).abs().mean() < 3e-3
            else "single"
        )
    except Exception:
        path = "single"
    for precision in precisions:
        engine = Engine(model, path, precision, rule)
        if precision == precisions[-1] or (engine.token_losses(windows) - expected).square().mean().sqrt() < 0.06:
            break
    return engine


def _own_losses(model: PreTrainedModel, tokens: np.ndarray) -> torch.Tensor:
    ids = torch.from_numpy(tokens).to(model.device)
    logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), ids[1:], reduction="none")
