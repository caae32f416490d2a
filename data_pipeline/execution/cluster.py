"""Joins or starts a Ray cluster, and makes sure that its nodes can do what is asked of them."""

import atexit
import glob
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from data_pipeline.errors import UserError, how_to_install

SECONDS_TO_ANSWER = 10
_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
# Ray labels each node on which it finds a GPU. Unlike its resources, a node's labels outlive it.
_GPU_LABEL = "ray.io/accelerator-type"

gpu_assigned: ContextVar[bool] = ContextVar("gpu_assigned", default=False)
"""True while an actor that Ray gave a GPU loads its model, which must then not settle for the CPU."""


class WorkerDied(UserError):
    """A worker's process ended in the middle of a task, here or on a cluster."""


@dataclass(frozen=True)
class Cluster:
    address: str | None = None
    """Default: $RAY_ADDRESS, else a cluster that is started on this machine."""
    cpus: int = 1
    """For each task."""
    shared: tuple[str, ...] = ()
    """Paths or globs that must exist on every node. URLs are passed over."""
    version: str = field(default_factory=lambda: version("data-pipeline"))


def connect(cluster: Cluster) -> None:
    """The connection lasts as long as the process. One that the caller has made is used as it is."""
    if not find_spec("ray"):
        raise UserError(f"Ray is not installed: {how_to_install('ray')}")
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    on_termination = signal.getsignal(signal.SIGTERM)
    address = cluster.address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        _start()
    else:
        _join(address)
    if signal.getsignal(signal.SIGTERM) is not on_termination:  # Ray's would pass for the failure of one step.
        signal.signal(signal.SIGTERM, on_termination)


def private_environment(home: Path) -> dict[str, str]:
    """The environment for a head node that listens on loopback, admits only its owner, and calls nobody."""
    # Even with usage statistics off, a head asks the cloud's metadata service where it is, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        _BEYOND_LOOPBACK: "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(),
    }


def _start() -> None:
    if "ray" in sys.modules and os.environ.get(_BEYOND_LOOPBACK) != "0":
        raise UserError(
            "Ray was imported too early to keep a cluster on loopback. Call ray.init(), or set RAY_ADDRESS."
        )
    real_home, home = str(Path.home()), Path(tempfile.mkdtemp(prefix="data-pipeline-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.update(private_environment(home))
    try:
        import ray  # Only now: it reads those settings when imported.

        ray.init("local", include_dashboard=False, runtime_env={"env_vars": {"HOME": real_home}}, **_QUIET)
    finally:
        os.environ["HOME"] = real_home


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself would go on trying for many minutes.
            host, _, port = address.rpartition("/")[2].rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_ANSWER).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(f"Cannot join a Ray cluster at {address} (expected HOST:PORT or auto): {error}") from None


def live_nodes() -> dict[str, dict[str, float]]:
    """Each one's resources, by its id."""
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def uses_gpus(device: str) -> bool:
    """Whether a model is to run on GPUs. With `auto` it is if the cluster has any, and must not if it has lost them."""
    import ray

    if device != "auto":
        return device.startswith("cuda")
    nodes = ray.nodes()
    if any(node["Alive"] and "GPU" in node["Resources"] for node in nodes):
        return True
    if lost := [node["NodeManagerHostname"] for node in nodes if not node["Alive"] and _GPU_LABEL in node["Labels"]]:
        raise UserError(
            f"No Ray node with a GPU is alive any more; {lost[0]} had one. Start such a node, or set execution.device "
            "to cpu. Finished work is kept."
        )
    return False


def capacity(resource: str, amount: int) -> int:
    """How many pieces of work that each need so much can run at once. Where none can, Ray would wait for ever."""
    offered = [int(resources.get(resource, 0)) for resources in live_nodes().values()]
    if not (count := sum(on_node // amount for on_node in offered)):
        raise UserError(
            f"The work needs a Ray node with {amount} {resource}, and the largest that is alive has "
            f"{max(offered, default=0)}. Add a node, or ask for less. Finished work is kept."
        )
    return count


@contextmanager
def on_a_node(cluster: Cluster) -> Iterator[None]:
    """Surrounds a worker's work. Its errors say on which node they arose."""
    try:
        if (installed := version("data-pipeline")) != cluster.version:
            raise UserError(
                f"data-pipeline is version {installed} there, and {cluster.version} where the run was started"
            )
        for path in cluster.shared:
            if "://" not in path and not os.path.exists(path) and not next(glob.iglob(path, recursive=True), None):
                raise UserError(
                    f"It cannot see {path}. Every node needs the same storage under the same path: mount it there, "
                    "or use a URL such as s3://"
                )
        yield
    except UserError as error:
        error.args = (f"On the Ray node {socket.gethostname()}: {error}",)
        raise


@contextmanager
def from_a_node() -> Iterator[None]:
    """Surrounds the wait for a result. A worker's exception is raised as itself."""
    from ray import exceptions

    try:
        yield
    except exceptions.RayTaskError as error:
        # In the text, because a task that cannot be unpickled fails with an exception of Ray's own.
        if missing := re.search("No module named .*", str(error)):
            raise UserError(f"A Ray node lacks a package ({missing[0]}). Install data-pipeline on each.") from None
        raise error.cause from error
    except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError, exceptions.NodeDiedError):
        raise WorkerDied(
            "Ray's workers keep dying on the same shard, most likely for lack of memory. Finished work is kept."
        ) from None
