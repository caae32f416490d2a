"""What the machine offers: devices, cores, bf16 arithmetic and memory."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import PreTrainedConfig

from data_pipeline.errors import UserError
from data_pipeline.execution.cluster import gpu_assigned
from data_pipeline.scoring.failures import cause, unusable_gpu
from data_pipeline.scoring.layers import has_onednn

CPU_BATCH_TOKENS = 1024
"""Enough rows for matrix products to run at full rate, and few enough for activations to stay in cache."""
_CUDA_BATCH_TOKENS = 65536
"""Beyond this a GPU is no faster."""
_DEVICES = Path("/dev")


def find_devices(device: str) -> list[torch.device]:
    """The CPU, one GPU (`cuda:N`) or every visible GPU (`cuda`). `auto` is the CPU only where there is no GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UserError(f"Unknown device {device!r}. Use auto, cpu, cuda or cuda:N.")
    gpus = 0 if device == "cpu" else _usable_gpus()
    if device in ("auto", "cpu") and not gpus:
        return [torch.device("cpu")]
    indices = [int(device.partition(":")[2])] if ":" in device else range(gpus)
    if not gpus or indices[-1] >= gpus:
        raise UserError(f"The device {device} is not available: PyTorch sees {gpus} CUDA devices. Use auto or cpu.")
    return [torch.device("cuda", index) for index in indices]


def _usable_gpus() -> int:
    """Raises where a GPU is there but PyTorch cannot use it, since the CPU would take hundreds of times as long."""
    if torch.cuda.is_available():
        return torch.cuda.device_count()
    # Unlike `is_available`, `device_count` asks the driver's management library, which works with any CUDA.
    if not (gpu_assigned.get() or torch.cuda.device_count() or _has_gpu_file()):
        return 0
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # The first from a PyTorch that was built without CUDA.
        raise unusable_gpu(cause(error)) from error
    raise unusable_gpu("it finds no CUDA device")


def _has_gpu_file() -> bool:
    """Whether this process may open an NVIDIA GPU, and has not been told to leave them all alone."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    return not is_hidden and any(os.access(file, os.R_OK | os.W_OK) for file in _DEVICES.glob("nvidia[0-9]*"))


def usable_cores() -> int:
    """The cores that this process may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def bound_kernel_caches(cores: int) -> None:
    """Call it before the process first uses oneDNN, which keeps a kernel of about a megabyte for each shape it meets.

    Nearly every batch has shapes of its own, so by default gigabytes would fill with kernels that never run again.
    This leaves room for those of the batches in progress, which every layer reuses.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(64 + 48 * cores))
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")  # PyTorch's own, for each thread.


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def has_native_bf16(device: torch.device) -> bool:
    """Whether bf16 products have instructions of their own. Emulated, they are slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if not has_onednn(device, torch.bfloat16):
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        features = torch.cpu.get_capabilities()
        return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return vars(torch.cpu).get("_is_avx512_bf16_supported", bool)()  # PyTorch 2.10 has no public call.


def hardware_reasons(device: torch.device, tries_bf16: bool, precision: str) -> list[str]:
    """What this machine lacks of the fastest way to run any model. `precision` is the one asked for."""
    reasons = []
    if precision == "auto" and not tries_bf16:
        reasons.append(f"bf16 was not used: this {'CPU' if device.type == 'cpu' else 'GPU'} lacks its instructions")
    if device.type == "cpu" and not has_onednn(device, torch.float32):
        reasons.append(f"oneDNN was not used: PyTorch {torch.__version__} lacks its operators")
    return reasons


def batch_tokens(devices: list[torch.device], config: PreTrainedConfig) -> int:
    """The token budget of a batch. On GPUs it follows the memory left once the weights are in place."""
    if devices[0].type == "cpu":
        return CPU_BATCH_TOKENS
    torch.cuda.empty_cache()
    free = min(torch.cuda.mem_get_info(device)[0] for device in devices)
    # One layer's activations, generously: some 32 fp32 copies of the hidden state.
    bytes_per_token = 128 * getattr(config.get_text_config(), "hidden_size", 4096)
    # Two batches are in flight, and the head's tiles need room too.
    fitting = max(free // 4 // bytes_per_token, CPU_BATCH_TOKENS)
    # A power of two, so that a little more or less free memory gives the same batches.
    return min(_CUDA_BATCH_TOKENS, 1 << (fitting.bit_length() - 1))
