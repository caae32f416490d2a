"""A real Ray cluster of separate nodes on loopback, which only its own processes may join."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from data_pipeline.execution.cluster import private_environment
from data_pipeline_tests.project import BIN


class RayCluster:
    """Its head has no cores. `env` is what a driver needs to join."""

    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        private = private_environment(folder)
        self.folder, self.nodes, self.address = folder, [], f"127.0.0.1:{port}"
        self.env = private | {"HOME": os.environ["HOME"], "RAY_ADDRESS": self.address}
        self._head = [f"--port={port}", f"--temp-dir={folder}", "--head", "--include-dashboard=false", "--num-cpus=0"]

    def start(self):
        self._start(self._head, HOME=str(self.folder))

    def add_node(self, *options, **env):
        return self._start([f"--address={self.address}", "--num-cpus=1", *options], **env)

    def kill(self, node):
        """As a power cut would: all its processes at once."""
        self.nodes.remove(node)
        for process in [parent := psutil.Process(node.pid), *parent.children(recursive=True)]:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        node.wait()

    def _start(self, options, **env):
        log = self.folder / f"{time.monotonic_ns()}.log"
        command = [BIN / "ray", "start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
        # A dead node is noticed within two seconds, not twenty.
        quick = {"RAY_health_check_period_ms": "500", "RAY_health_check_failure_threshold": "3"}
        with log.open("w") as stream:
            env = os.environ | self.env | quick | env | {"PYTHONUNBUFFERED": "1"}
            self.nodes.append(node := subprocess.Popen([*command, *options], stdout=stream, stderr=stream, env=env))
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.1)
        return node


@pytest.fixture(scope="session")
def ray_cluster():
    """With one node of one core. A test that adds nodes kills them."""
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # Short, because sockets are made in it.
        cluster = RayCluster(Path(folder))
        try:
            cluster.start()
            cluster.add_node()
            yield cluster
        finally:
            for node in cluster.nodes[::-1]:
                cluster.kill(node)
