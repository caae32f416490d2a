"""`data-pipeline ui`, with short waits, driven through the web server as the browser drives it."""

import contextlib
import json
import os
import signal
import socket
import time
import urllib.request

DEADLINE_SECONDS = 300
DEFINITIONS = """
from data_pipeline.orchestration import automation
automation.QUIET_SECONDS = 1
from data_pipeline.definitions import defs
"""
# Dagster has no setting for the five seconds between its rounds over the sensors.
SITE = """
import sys
if "dagster._daemon" in sys.orig_argv:
    import dagster._daemon.sensor
    dagster._daemon.sensor.MIN_INTERVAL_LOOP_TIME = 0.3
"""
INSTANCE = """
telemetry: {enabled: false}
run_queue: {dequeue_interval_seconds: 1}
"""
STATUS = """{
  runsOrError { ... on Runs { results { id status tags { key value } } } }
  assetNodes {
    assetKey { path }
    partitionStats { numFailed }
    assetChecksOrError { ... on AssetChecks { checks {
      name executionForLatestMaterialization { evaluation { success severity description } }
    } } }
  }
}"""


class Ui:
    def __init__(self, project):
        self.project, self.log, self.process = project, project.folder / "ui.log", None
        self.site = project.folder / "site"
        self.site.mkdir()
        (self.site / "sitecustomize.py").write_text(SITE)
        (self.site / "quick.py").write_text(DEFINITIONS)
        (project.folder / "workspace.yaml").write_text("load_from: [python_module: quick]")
        (project.folder / "dagster.yaml").write_text(INSTANCE)

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.port = server.getsockname()[1]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))}
        as_a_background_job = {
            "start_new_session": True,
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
        }
        with self.log.open("a") as log:
            self.process = self.project.start(
                "ui", "--port", self.port, env=env, stdout=log, stderr=log, **as_a_background_job
            )
        self.wait_until(self._is_listening)

    def stop(self):
        """As Ctrl-C in its terminal does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(DEADLINE_SECONDS)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_until(self, condition):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()[-8000:]
            time.sleep(0.5)

    def printed(self, text):
        return self.log.read_text().count(text)

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/graphql", body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)["data"]

    def materialize(self, source, config=""):
        """All assets. `config` is the launchpad's text."""
        selector = {"repositoryLocationName": "quick", "repositoryName": "__repository__", "jobName": "__ASSET_JOB"}
        tags = [{"key": "dagster/partition", "value": source}]
        launched = self.ask(
            "mutation($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }",
            run={"selector": selector, "runConfigData": config or {}, "executionMetadata": {"tags": tags}},
        )
        assert launched["launchRun"]["__typename"] == "LaunchRunSuccess", launched

    def terminate(self, source):
        self.ask("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=self._runs(source)[0]["id"])

    def runs(self, source):
        """The status of each, oldest first."""
        return [run["status"] for run in reversed(self._runs(source))]

    def red_assets(self):
        assets = self.ask(STATUS)["assetNodes"]
        return [asset["assetKey"]["path"][0] for asset in assets if (asset["partitionStats"] or {}).get("numFailed")]

    def check(self, name="up_to_date"):
        """What the graph shows of it."""
        for asset in self.ask(STATUS)["assetNodes"]:
            for check in asset["assetChecksOrError"]["checks"]:
                found = (check["executionForLatestMaterialization"] or {}).get("evaluation")
                if check["name"] == name and found:
                    return "passed" if found["success"] else f"{found['severity']}: {found['description']}"
        return ""

    def _runs(self, source):
        runs = self.ask(STATUS)["runsOrError"]["results"]
        return [run for run in runs if {"key": "dagster/partition", "value": source} in run["tags"]]

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
