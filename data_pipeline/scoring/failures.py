"""Says why a way of running a model was passed over, and tells a failing device from an unfit model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from data_pipeline.errors import UserError

_WAY_OUT = "Mend the driver or install a PyTorch that suits it, or set execution.device to cpu."


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def cause(error: Exception) -> str:
    return first_line(error).rstrip(".") or type(error).__name__


def unusable_gpu(reason: str) -> UserError:
    return UserError(f"PyTorch {torch.__version__} cannot use the GPU: {reason}. {_WAY_OUT}")


@contextmanager
def gpu_errors(model: object) -> Iterator[None]:
    """Surrounds work on a model's devices."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(f"The model {model} does not fit in the GPU's memory. Choose a smaller one.") from error
    except torch.AcceleratorError as error:
        raise unusable_gpu(cause(error)) from error


def require_known(tokens: np.ndarray, vocabulary: int, model: object) -> None:
    unknown = tokens[(tokens < 0) | (tokens >= vocabulary)]
    if len(unknown):
        raise UserError(
            f"The token id {unknown[0]} is beyond the {vocabulary} that the model {model} has embeddings for. "
            "Its tokenizer does not match its weights."
        )


def no_way(model: str | None, device: torch.device, reasons: Sequence[str], ran: bool) -> UserError:
    """The error for a model that ran in fp32 on the CPU as it is, and then in none of the ways that were tried.

    `ran` is whether any of them got as far as a result. If none did on a GPU, the model is not what is at fault.
    """
    if not ran and device.type != "cpu":
        return unusable_gpu(f"the model {model} runs on the CPU, but not on {device} ({'; '.join(reasons)})")
    return UserError(
        f"No way of running the model {model} on {device} agrees with its own forward pass ({'; '.join(reasons)}). "
        "Choose another model, or precision auto."
    )


def not_used(failures: Mapping[str, str]) -> list[str]:
    """From each way's name and what was wrong with it, one clause for each distinct cause."""
    names = {why: [name for name in failures if failures[name] == why] for why in failures.values()}
    return [
        f"{' and '.join(ways)} {'was' if len(ways) == 1 else 'were'} not used: {why}" for why, ways in names.items()
    ]


def choice_line(chosen: str, reasons: Sequence[str]) -> str:
    return f"{chosen} ({'; '.join(reasons)})" if reasons else chosen
