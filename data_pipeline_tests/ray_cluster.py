"""A real Ray cluster of separate nodes on loopback, which only its own processes may join."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from data_pipeline.execution.cluster import private_environment

# A dead node is noticed within seconds, not half a minute.
QUICK = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}


class RayCluster:
    """Its head has no cores. `env` is what a driver needs to join."""

    def __init__(self, folder):
        private = private_environment(Path(folder)) | {"RAY_TMPDIR": folder}
        self.env, self.nodes = private | {"HOME": os.environ["HOME"]}, []
        with mock.patch.dict(os.environ, private):
            from ray.cluster_utils import Cluster  # Only now: Ray reads those settings when imported.

            self.cluster = Cluster()
            self.cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=QUICK)
        self.address = self.env["RAY_ADDRESS"] = self.cluster.address
        assert self.address.startswith("127.0.0.1:")

    def add_node(self, gpus=0, **env):
        with mock.patch.dict(os.environ, self.env | env):
            self.nodes.append(self.cluster.add_node(num_cpus=1, num_gpus=gpus))
        return self.nodes[-1]

    def kill(self, node):
        """As a power cut would: all its processes at once."""
        self.nodes.remove(node)
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.cluster.remove_node(node, allow_graceful=False)


@pytest.fixture(scope="session")
def ray_cluster():
    """With one node of one core. A test that adds nodes kills them."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:  # Short, for its sockets.
        started = RayCluster(folder)
        try:
            started.add_node()
            yield started
        finally:
            for node in started.nodes[::-1]:
                started.kill(node)
            with mock.patch.dict(os.environ, started.env):
                started.cluster.shutdown()
