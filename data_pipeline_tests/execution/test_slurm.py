"""The Slurm script, with stubs for every program that would start or reach anything."""

import os
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from data_pipeline_tests.project import REPOSITORY

STUBS = {
    "hostname": '[[ $1 == --ip-address ]] && echo "$OF_NAME" || echo "$OF_INTERFACES"',
    "ray": 'echo "$*" > "ray$([[ $* == *--head* ]] && echo -head)"; exec sleep 60',
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    # It makes the token, or waits until the head, and then the worker, has started.
    "python": "[[ $1 == -c ]] && echo token || until [[ -s ray-head && ( $2 == 1 || -s ray ) ]]; do sleep 0.01; done",
    "data-pipeline": 'printf "%s\\n" "$RAY_ADDRESS" "$DAGSTER_HOME" "$@" > run; cp "$DAGSTER_HOME"/* .; exit $STATUS',
}


@pytest.fixture
def submit(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, code in STUBS.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{code}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def run(*arguments, **variables):
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_ON_NODE": "4", "STATUS": "0"}
        host = {"PATH": f"{tmp_path / 'bin'}:{os.defpath}", "OF_NAME": "192.0.2.1", "OF_INTERFACES": ""}
        command = ["bash", REPOSITORY / "deploy/slurm.sbatch", *arguments]
        environment = job | host | variables
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=50)

    return run


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        ({"OF_INTERFACES": "192.0.2.9 192.0.2.1"}, "192.0.2.1"),
        ({"OF_NAME": "127.0.1.1", "OF_INTERFACES": "169.254.3.1 2001:db8::1 192.0.2.9 192.0.2.10 "}, "192.0.2.9"),
        ({"HEAD_IP": "192.0.2.77"}, "192.0.2.77"),
    ],
)
def test_the_head_takes_an_address_that_other_nodes_can_reach(submit, tmp_path, variables, address):
    assert submit(**variables).returncode == 0
    assert f"--node-ip-address {address} --port 20007" in (tmp_path / "ray-head").read_text()
    assert (tmp_path / "ray").read_text().endswith(f"--address {address}:20007 --num-cpus 4\n")
    assert (tmp_path / "run").read_text().startswith(f"{address}:20007\n")


def test_without_such_an_address_nothing_starts(submit, tmp_path):
    ended = submit(OF_NAME="127.0.1.1")
    assert ended.returncode == 1 and "Set HEAD_IP" in ended.stderr and not (tmp_path / "ray-head").exists()


def test_dagsters_home_is_on_the_node_and_goes_with_the_job(submit, tmp_path):
    shared = {"DAGSTER_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert submit("a=[1, 2]", STATUS="3", SLURM_GPUS_ON_NODE="8", **shared).returncode == 3
    _, home, *arguments = (tmp_path / "run").read_text().splitlines()
    assert arguments == ["run", "execution.engine=ray", "a=[1, 2]"]
    assert not Path(home).is_relative_to(tmp_path) and not Path(home).parent.exists()
    assert YAML(typ="safe").load(tmp_path / "dagster.yaml")["telemetry"] == {"enabled": False}
    assert (tmp_path / "ray").read_text().endswith("--num-gpus 8\n")
