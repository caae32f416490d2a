"""Models of several processes take turns on a device."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from data_pipeline.execution.devices import taking_turns
from data_pipeline_tests import tiny

# A machine with the cores and the GPUs that it is told, which holds a model until its input ends.
HOLDER = """
import contextlib, logging, os, sys
from types import SimpleNamespace as Fake
device, workers, cores, gpus = sys.argv[1:]
os.sched_getaffinity = lambda _: set(map(int, cores))
sys.modules["torch"] = Fake(cuda=Fake(
    is_available=lambda: bool(gpus), device_count=lambda: len(gpus), get_device_properties=lambda n: Fake(uuid=gpus[n])
))
from data_pipeline.execution.model_pool import open_pool
from data_pipeline.execution.shards import Workers
logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
with open_pool(contextlib.nullcontext, Workers(int(workers) or None), device=device):
    print("loaded", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold():
    started = []

    def hold(device, workers=0, cores="0123", gpus=""):
        command = [sys.executable, "-c", HOLDER, device, str(workers), cores, gpus]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield hold
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("first", "second", "busy"),
    [
        ({"device": "cpu"}, {"device": "auto"}, "CPU"),
        ({"device": "cpu", "cores": "01"}, {"device": "cpu", "cores": "23"}, None),
        ({"device": "cpu", "cores": "01"}, {"device": "cpu", "cores": "12"}, "CPU"),
        ({"device": "cpu", "workers": 2}, {"device": "cpu", "workers": 2}, None),
        ({"device": "cpu", "workers": 2}, {"device": "cpu", "workers": 9}, "CPU"),
        ({"device": "cpu", "gpus": "ab"}, {"device": "auto", "gpus": "ab"}, None),
        ({"device": "cuda:0", "gpus": "ab"}, {"device": "cuda:1", "gpus": "ab"}, None),
        ({"device": "cuda:1", "gpus": "ab"}, {"device": "auto", "gpus": "ab"}, "GPU"),
        ({"device": "cuda:0", "gpus": "a"}, {"device": "cuda:0", "gpus": "b"}, None),
        ({"device": "cuda:1", "gpus": "ab"}, {"device": "cuda:0", "gpus": "b"}, "GPU"),
    ],
)
def test_a_model_waits_only_for_its_own_device(hold, first, second, busy):
    holder = hold(**first)
    assert holder.stdout.readline() == "loaded\n"
    other = hold(**second)
    if busy:
        assert other.stdout.readline().startswith(f"Waiting for the {busy}")
        holder.kill()
    assert other.stdout.readline() == "loaded\n"


def test_one_that_waits_keeps_nothing_from_others(hold):
    assert hold("cuda:1", gpus="ab").stdout.readline() == "loaded\n"
    assert hold("auto", gpus="ab").stdout.readline().startswith("Waiting")
    assert hold("cuda:0", gpus="ab").stdout.readline() == "loaded\n"


def test_a_run_waits_only_to_score_and_ctrl_c_stops_it(project):
    project.write("a.jsonl", tiny.texts(5))
    with (project.folder / "dagster.yaml").open("a") as file:  # As `init` once wrote it.
        file.write("  pools:\n    default_limit: 1\n    granularity: op\n")
    with taking_turns("cpu", None):
        project.command("run", "scoring=null")
        run = project.start("run", start_new_session=True)
        try:
            assert any(line.startswith("Waiting for the CPU") for line in run.stderr)
            while psutil.Process(run.pid).status() != psutil.STATUS_SLEEPING:
                assert run.poll() is None
            os.killpg(run.pid, signal.SIGINT)
            assert "Interrupted" in run.communicate(timeout=120)[1] and run.returncode == 130
        finally:
            run.kill()
