"""Lets the models of one user on one machine take turns on its GPUs and cores.

Each GPU and each core is one byte of an empty file, locked by the process whose model runs on it. The locks belong to
the operating system, so a killed process leaves none. A process never waits for itself.
"""

import fcntl
import logging
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_pipeline.errors import UserError

log = logging.getLogger(__name__)

LOCKS_VARIABLE = "DATA_PIPELINE_DEVICE_LOCKS"
SECONDS_BETWEEN_TRIES = 0.25
# Whoever holds this byte may take others, so that two processes never each take a half of what both need.
_TURNSTILE = 0
_FIRST_CORE = 1
_FIRST_GPU = 1 << 32


@contextmanager
def taking_turns(device: str, cores: int | None) -> Iterator[None]:
    """Sleeps until no other process has a model on the device. On the CPU, until `cores` are free; by default all."""
    if gpus := _gpus(device):
        wanted, count, name = [_FIRST_GPU + zlib.crc32(gpu.encode()) for gpu in gpus], len(gpus), "GPU"
    else:
        wanted = [_FIRST_CORE + core for core in _cores()]
        count, name = min(cores or len(wanted), len(wanted)), "CPU"
    with open(_lock_file(), "ab") as file:
        if not _take(file.fileno(), wanted, count):
            log.info("Waiting for the %s: another run on this machine has a model on it", name)
            while not _take(file.fileno(), wanted, count):
                time.sleep(SECONDS_BETWEEN_TRIES)
        yield


def _gpus(device: str) -> list[str]:
    """The UUIDs of the GPUs that `device` means. Numbers would not do: two jobs may each call their own GPU 0."""
    if device == "cpu":
        return []
    import torch

    visible = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    chosen = [index for index in visible if ":" not in device or index == int(device.partition(":")[2])]
    return [str(torch.cuda.get_device_properties(index).uuid) for index in chosen]


def _cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def _lock_file() -> Path:
    # On a cluster, $TMPDIR may be a job's own, or shared by all machines.
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return Path(os.environ.get(LOCKS_VARIABLE) or Path(folder, f"data-pipeline-{os.getuid()}-devices"))


def _take(file: int, wanted: list[int], count: int) -> bool:
    """Locks `count` of the wanted bytes, or none."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, _TURNSTILE)
    except OSError as error:
        raise UserError(
            f"Cannot lock {_lock_file()}: {error.strerror}. Set {LOCKS_VARIABLE} to a file on a local disk."
        ) from None
    taken = 0
    for byte in wanted:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            continue
        if (taken := taken + 1) == count:
            fcntl.lockf(file, fcntl.LOCK_UN, 1, _TURNSTILE)
            return True
    fcntl.lockf(file, fcntl.LOCK_UN)
    return False
