"""On real Ray nodes, which are separate processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.execution.cluster import uses_gpus
from data_pipeline.scoring.batches import batched
from data_pipeline.scoring.windows import Window
from data_pipeline.stages.text import reference_model
from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY


@pytest.fixture
def doomed(ray_cluster):
    """A second node, with two GPUs in name only."""
    node = ray_cluster.add_node(gpus=2, NODE="doomed")
    yield node
    if node in ray_cluster.nodes:
        ray_cluster.kill(node)


def drive(cluster, scene, folder):
    command = [sys.executable, "-m", "data_pipeline_tests.execution.driver", scene, folder]
    return subprocess.Popen(command, env=os.environ | cluster.env, cwd=REPOSITORY)


def seen_by(driver):
    try:
        assert driver.wait(timeout=120) == 0
        return json.loads((driver.args[-1] / "seen.json").read_text())
    finally:
        driver.kill()


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_what_cannot_work_is_refused(ray_cluster, tmp_path):
    too_large, unseen, other_version, no_gpu = seen_by(drive(ray_cluster, "refusals", tmp_path))
    assert "needs a Ray node with 64 CPU, and the largest that is alive has 1" in too_large
    assert f"It cannot see {tmp_path / 'absent'}" in unseen and unseen.startswith("On the Ray node")
    assert "and 0 where the run was started" in other_version
    assert "needs a Ray node with 1 GPU" in no_gpu


def test_each_gpu_gets_an_actor_that_loads_once(ray_cluster, doomed, tmp_path):
    driver = drive(ray_cluster, "auto", tmp_path)
    wait_for(driver, lambda: len(list(tmp_path.glob("*-doomed-*"))) > 2)
    assert sorted(file.read_text() for file in tmp_path.glob("load-*")) == ["0", "1"]
    ray_cluster.kill(doomed)
    assert "Every Ray actor died" in seen_by(driver)


@pytest.mark.parametrize("scene", ["tasks", "cpu"])
def test_a_dead_node_costs_only_its_unfinished_work(ray_cluster, doomed, tmp_path, scene):
    driver = drive(ray_cluster, scene, tmp_path)
    wait_for(driver, lambda: len(list(tmp_path.glob("*-doomed-*"))) > 1)
    time.sleep(0.5)
    ray_cluster.kill(doomed)
    assert seen_by(driver) == list(range(12))
    attempts = Counter(file.name.partition("-")[0] for file in tmp_path.glob("*-*-*"))
    lost = [file.name.partition("-")[0] for file in tmp_path.glob("*-doomed-*")]
    repeated = [number for number, count in attempts.items() if count > 1]
    assert set(repeated) <= set(lost) and len(repeated) >= len(lost) - 1
    assert scene != "tasks" or (len(lost), len(repeated)) == (2, 1)


def test_the_same_bytes_as_a_local_run_though_a_node_dies(project, ray_cluster, doomed):
    for number in range(3):
        project.write(f"{number}.jsonl", tiny.texts(500, seed=number))
    project.configure(exports={"npy": {}, "documents": {}}, curation={"near_duplicates": {}})
    settings = ("scoring.overlap=5", "scoring.precision=auto")

    def results():
        files = (file for file in project.out.glob("web/exports/**/*") if file.is_file())
        return project.published() | {file: file.read_bytes() for file in files}

    project.command("run", *settings)
    local = results()
    shutil.rmtree(project.out)
    run = project.start("run", "execution.engine=ray", *settings, env=ray_cluster.env)
    assert any("scoring with" in line for line in run.stderr)
    ray_cluster.kill(doomed)
    printed = run.communicate(timeout=200)
    assert run.returncode == 0, printed
    assert results() == local


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="Here the GPUs may be real.")
def test_an_actor_whose_gpu_does_not_work_scores_nothing(project, ray_cluster, doomed):
    project.write("a.jsonl", tiny.texts(5))
    printed = project.command("run", "execution.engine=ray", "execution.device=auto", env=ray_cluster.env, status=1)
    assert "On the Ray node" in printed and "cannot use the GPU" in printed


def test_auto_does_not_turn_to_cpus_when_the_gpu_nodes_have_died(monkeypatch):
    """A real node gets the label only from a real GPU."""
    plain = {"Alive": True, "Resources": {"CPU": 1}, "Labels": {}, "NodeManagerHostname": "plain"}
    dead = {"Alive": False, "Resources": {}, "Labels": {"ray.io/accelerator-type": "H100"}, "NodeManagerHostname": "n7"}
    nodes = [plain, dead | {"Labels": {}}]
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(nodes=lambda: nodes))
    assert not uses_gpus("auto")
    nodes.append(dead)
    with pytest.raises(UserError, match="n7 had one"):
        uses_gpus("auto")
    assert not uses_gpus("cpu")
    nodes.append(plain | {"Resources": {"GPU": 1}})
    assert uses_gpus("auto")


def test_without_an_address_a_cluster_is_started_and_a_wrong_one_is_named(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    ray = ("run", "execution.engine=ray")
    assert "Cannot join a Ray cluster at 127.0.0.1" in unscored.command(
        *ray, env={"RAY_ADDRESS": "127.0.0.1"}, status=1
    )
    unscored.command(*ray, env={"RAY_ADDRESS": ""})
    assert unscored.current()["kept"] == 5


def test_termination_ends_the_run_quietly(project, ray_cluster):
    project.write("a.jsonl", tiny.texts(2000))
    run = project.start("run", "execution.engine=ray", env=ray_cluster.env)
    assert any("scoring with" in line for line in run.stderr)
    run.terminate()
    assert "Traceback" not in run.communicate(timeout=60)[1] and run.returncode == 130


@given(st.lists(st.integers(2, 30), min_size=1, max_size=60))
def test_tasks_end_only_where_batches_do(monkeypatch, sizes):
    monkeypatch.setattr(reference_model, "BATCHES_PER_TASK", 3)
    windows = [Window(range(size), 1) for size in sizes]
    parts = reference_model.whole_batches(np.array(sizes), 24)
    assert [batch for part in parts for batch in batched(windows[part], 24)] == list(batched(windows, 24))
