"""Drives a cluster from a process of its own, since Ray connects once for each process. Leaves `seen.json`."""

import json
import os
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from data_pipeline.errors import UserError
from data_pipeline.execution.cluster import Cluster
from data_pipeline.execution.model_pool import open_pool
from data_pipeline.execution.shards import COST_OF_A_TRIP, Workers, map_shards


def attempt(folder, number):
    """Leaves a file. On the doomed node, all tasks but the first wait there to be killed."""
    node = os.environ.get("NODE", "other")
    (folder / f"{number}-{node}-{time.monotonic_ns()}").touch()
    time.sleep(60 if node == "doomed" and len(list(folder.glob("*-doomed-*"))) > 1 else 0.2)
    return number


def load(folder):
    (folder / f"load-{os.getpid()}").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    while len(list(folder.glob("load-*"))) < 2:  # So that both take part.
        time.sleep(0.05)
    return nullcontext(folder)


def message(function, *arguments):
    try:
        return list(function(*arguments))
    except UserError as error:
        return str(error)


def on_actors(folder, device, count):
    with open_pool(partial(load, folder), Workers(cluster=Cluster()), device=device) as pool:
        return list(pool.map(attempt, range(count)))


def on_tasks(folder, count, **cluster):
    sizes = [COST_OF_A_TRIP] * count
    return map_shards(partial(attempt, folder), range(count), sizes, Workers(cluster=Cluster(**cluster)))


def main(scene, folder):
    if scene == "refusals":
        clusters = {"cpus": 64}, {"shared": (str(folder / "absent"),)}, {"version": "0"}
        return [
            *(message(on_tasks(folder, 1, **own).__iter__) for own in clusters),
            message(on_actors, folder, "cuda", 1),
        ]
    return list(on_tasks(folder, 12)) if scene == "tasks" else message(on_actors, folder, scene, 12)


if __name__ == "__main__":
    Path(sys.argv[2], "seen.json").write_text(json.dumps(main(sys.argv[1], Path(sys.argv[2]))))
