"""Chooses a model's path and precision, by comparing each candidate with the model's own fp32 forward pass.

Nothing is timed: the choice follows from the model, the probe, the window and the kind of hardware.
"""

import logging

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.engine import Engine, Plan
from data_pipeline.scoring.failures import cause, no_way, not_used
from data_pipeline.scoring.hardware import hardware_reasons, has_native_bf16, torch_threads
from data_pipeline.scoring.head import find_logit_rule
from data_pipeline.scoring.loading import require_causal
from data_pipeline.scoring.windows import Window, Windowing

log = logging.getLogger(__name__)

_TOLERANCE = {"bf16": 0.05, "fp32": 0.005}
"""The root mean square error of a token's loss, in nats.

Independent errors of 0.05 give the perplexity of a 64-token document a median error of 0.4%. Errors are not quite
independent, so the worst documents are further out than a normal distribution would put them.
"""
_BIAS_TOLERANCE = 0.01
"""The mean error, which a longer document does not average away."""
_PROBE_WINDOW = 160
_PROBE_TOKENS = 512
_PARAMETERS_PER_THREAD = 200_000_000


@torch.inference_mode()
def choose_engine(
    model: PreTrainedModel, probe: np.ndarray, window: int, precision: str, device: torch.device, cores: int
) -> tuple[Engine, list[str]]:
    """The fastest engine that agrees with the model on the probe (a start token, then text), and why no faster does."""
    windowing, text = Windowing(min(window, _PROBE_WINDOW)), probe[1:_PROBE_TOKENS]
    windows = [windowing.cut(text, index, probe[0]) for index in range(windowing.counts(np.array([len(text)]))[0])]
    # On a busy machine PyTorch's threads wait for each other at every step, which only a large model repays.
    with torch_threads(min(cores, 1 + model.num_parameters() // _PARAMETERS_PER_THREAD)):
        require_causal(model)
        rule = find_logit_rule(model)
        expected = torch.cat([_own_losses(model, window) for window in windows])
    if not expected.isfinite().all():
        raise UserError(f"The model {model.name_or_path} gives non-finite losses on ordinary text, even in fp32.")

    failures: dict[str, str] = {}
    ran = False

    def attempt(plan: Plan) -> tuple[Engine | None, bool]:
        """The engine, if it runs and keeps windows apart, and whether it is accurate."""
        nonlocal ran
        name = f"{plan.path} {plan.precision}" + ("" if plan.rule == rule else " with the model's own head")
        try:
            engine = Engine(model, plan, device)
            if plan.path == "packed":
                engine.check_masks(window)
                if engine.leaks(Window(probe[:5], len(probe[:5]) - 1)):
                    raise NotImplementedError("packed windows see each other")
            errors = engine.token_losses(windows).cpu() - expected
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Any architecture may be here, and each fails in its own way.
            log.debug("%s does not run: %r", plan, error)
            failures[name] = cause(error)
            return None, False
        ran, spread, bias = True, errors.square().mean().sqrt().item(), errors.mean().item()
        log.debug("%s: token losses are off by %.5f (root mean square), %+.5f (mean)", plan, spread, bias)
        accurate = spread <= _TOLERANCE[plan.precision] and abs(bias) <= _BIAS_TOLERANCE
        if not accurate:
            failures[name] = f"its token losses are off by {spread:.3f} nats"
        return engine, accurate

    try_bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    routes = list(dict.fromkeys([("single", rule), ("single", None)]))
    if obstacle := obstacle_to_packing(model.config.get_text_config(), window):
        failures["the packed path"] = obstacle
    else:
        routes.insert(0, ("packed", rule))
    for path, head in routes:
        engine, accurate = attempt(Plan(path, "bf16", head, int(probe[0]))) if try_bf16 else (None, False)
        if not accurate and precision == "bf16":
            # Asked for by name, bf16 may round as it will. fp32 tells whether it is the path that is at fault.
            accurate = attempt(Plan(path, "fp32", head, int(probe[0])))[1]
        elif not accurate:
            engine = None  # Frees its memory.
            engine, accurate = attempt(Plan(path, "fp32", head, int(probe[0])))
        if engine and accurate:
            failures.pop(f"{path} {engine.plan.precision}", None)
            return engine, [*hardware_reasons(device, try_bf16, precision), *not_used(failures)]
        engine = None
    raise no_way(model.name_or_path, device, not_used(failures), ran)


def _own_losses(model: PreTrainedModel, window: Window) -> Tensor:
    tokens = torch.from_numpy(window.tokens)
    logits = model(input_ids=tokens[None, :-1], use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), tokens[1:], reduction="none")


def obstacle_to_packing(config: PreTrainedConfig, window: int) -> str | None:
    """Rules out what goes wrong only at lengths that the probe does not reach."""
    if getattr(config, "attention_chunk_size", None):
        return "the model attends in chunks"
    rope = getattr(config, "rope_parameters", None) or {}
    # These choose their frequencies by the longest sequence at hand, which would be a neighbour's business.
    for kind in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
        if kind.get("rope_type") in ("longrope", "dynamic"):
            limit = kind.get("original_max_position_embeddings") or config.max_position_embeddings
            if window > limit:
                return f"the model changes its rotary frequencies beyond {limit} tokens"
    return None
