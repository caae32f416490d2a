"""The baseline for scoring: one window at a time through transformers, with full logits, as perplexity scripts do."""

from collections.abc import Iterable

import numpy as np
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from data_pipeline.scoring.windows import Window


def load_plain(model: str, dtype: torch.dtype, device: str = "cpu") -> PreTrainedModel:
    """The model as transformers gives it, running no code from the hub."""
    loaded = AutoModelForCausalLM.from_pretrained(
        model, dtype=dtype, use_safetensors=True, trust_remote_code=False, use_kernels=False
    )
    return loaded.to(device).eval()


@torch.inference_mode()
def plain_loop(model: PreTrainedModel, windows: Iterable[Window]) -> np.ndarray:
    """The summed loss of each window, in nats. Uses as many cores as `torch.get_num_threads()`."""
    losses = []
    for window in windows:
        tokens = torch.as_tensor(window.tokens.astype(np.int64), device=model.device)
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, -window.scored - 1 : -1]
        loss = torch.nn.functional.cross_entropy(logits.float(), tokens[-window.scored :], reduction="sum")
        losses.append(loss.item())
    return np.array(losses)
