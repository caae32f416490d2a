"""A project folder: its first files, and the Dagster home that keeps its history."""

import glob
import os
import shlex
import signal
import socket
import sys
import uuid
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

from data_pipeline.cli.demo import write_demo_sources
from data_pipeline.cli.terminal import say
from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint

TEMPLATES = files("data_pipeline.cli") / "templates"


def init_project(folder: Path, *, demo: bool) -> None:
    """Never overwrites a file."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = (TEMPLATES / ("demo_sources.yaml" if demo else "sources.yaml")).read_text()
    for name in ("pipeline.yaml", "workspace.yaml", "dagster.yaml"):
        if (folder / name).exists():
            say(f"Kept {folder / name}, which exists already")
        else:
            (folder / name).write_text((TEMPLATES / name).read_text() + (sources if name == "pipeline.yaml" else ""))
            say(f"Wrote {folder / name}")
    if demo:
        for file in write_demo_sources(folder / "raw"):
            say(f"Wrote {file}")
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    say(f"Next: {'' if demo else 'name your sources in pipeline.yaml, then '}{enter}data-pipeline run")


def dagster_home(config: Path) -> Path:
    """`$DAGSTER_HOME`, else `.dagster` beside the configuration, with a copy of the `dagster.yaml` there."""
    if given := os.environ.get("DAGSTER_HOME"):
        home = Path(given).expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
        return home
    home, beside = config.parent / ".dagster", config.with_name("dagster.yaml")
    # Dagster takes its home's path for a glob. With brackets in it, it would miss its settings and turn telemetry on.
    if glob.has_magic(str(home)):
        home = Path.home() / ".local/state/data-pipeline" / fingerprint(str(config.parent))
    home.mkdir(parents=True, exist_ok=True)
    content = (beside if beside.exists() else TEMPLATES / "dagster.yaml").read_bytes()
    staged = home / f"dagster.{uuid.uuid4().hex}"
    staged.write_bytes(content)
    staged.replace(home / "dagster.yaml")
    return home


def start_ui(config: Path, port: int) -> NoReturn:
    from data_pipeline.config.load import CONFIG_VARIABLE
    from data_pipeline.orchestration.automation import UI_VARIABLE
    from data_pipeline.orchestration.history import open_history
    from data_pipeline.orchestration.project import build_definitions

    build_definitions(config)  # So that a wrong setting is one message here, not a broken page there.
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
    address, workspace = f"127.0.0.1:{port}", config.with_name("workspace.yaml")
    target = ["--workspace", str(workspace)] if workspace.exists() else ["--module-name", "data_pipeline.definitions"]
    home = dagster_home(config)
    open_history(home).dispose()  # Dagster itself would not take turns with a `run` that starts just now.
    os.environ.update({"DAGSTER_HOME": str(home), CONFIG_VARIABLE: str(config), UI_VARIABLE: address})
    say(f"The UI will be at http://{address}. While it runs, changed sources are built by themselves. Ctrl-C stops it.")
    os.chdir(home)  # Anywhere else, Dagster warns that the dagster.yaml there is ignored.
    command = ["-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port), "--log-level", "warning", *target]
    # A script's background job ignores SIGINT. Dagster turns SIGTERM into that, and so could never be stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.execv(sys.executable, [sys.executable, "-W", "ignore:Function `dev_command`", *command])
