"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from data_pipeline.errors import UserError
from data_pipeline.execution.collector import collect_seldom

app = typer.Typer(
    help="Turns raw corpora into perplexity-filtered Megatron datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: $DATA_PIPELINE_CONFIG, else ./pipeline.yaml."),
]
Sources = Annotated[list[str] | None, typer.Option("--source", metavar="NAME", help="Only this source; repeatable.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings for this call, such as sampling.seed=7.")
]


def _config(context: typer.Context, given: Path | None) -> Path:
    from data_pipeline.config.load import config_path

    return config_path(given or context.obj)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"data-pipeline {version('data-pipeline')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")]


@app.callback()
def _before_any_command(context: typer.Context, config: Config = None, version: Version = False) -> None:
    context.obj = config


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    demo: Annotated[bool, typer.Option("--demo", help="Also gather two small sources from Python itself.")] = False,
) -> None:
    """Write pipeline.yaml and Dagster's two files."""
    from data_pipeline.cli.project import init_project

    init_project(folder, demo=demo)


@app.command()
def run(context: typer.Context, overrides: Overrides = None, source: Sources = None, config: Config = None) -> None:
    """Build what is out of date."""
    from data_pipeline.cli.running import run_sources

    raise typer.Exit(0 if run_sources(_config(context, config), overrides or [], source) else 1)


@app.command()
def plan(context: typer.Context, overrides: Overrides = None, source: Sources = None, config: Config = None) -> None:
    """Say what `run` would do and why, changing nothing."""
    from data_pipeline.cli.planning import show_plan

    raise typer.Exit(0 if show_plan(_config(context, config), overrides or [], source) else 1)


@app.command()
def ui(context: typer.Context, port: int = 3000, config: Config = None) -> None:
    """Start Dagster's UI and daemon on loopback."""
    from data_pipeline.cli.project import start_ui

    start_ui(_config(context, config), port)


@app.command()
def inspect(
    context: typer.Context,
    source: Annotated[str | None, typer.Argument(metavar="[SOURCE]")] = None,
    document: Annotated[int | None, typer.Option(help="A document's position in the dataset, from 0.")] = None,
    token: Annotated[int | None, typer.Option(help="A token's offset in the dataset, from 0.")] = None,
    file: Annotated[str | None, typer.Option(help="A raw file, relative to the source; with --line or --row.")] = None,
    line: Annotated[int | None, typer.Option(help="A line of that file, from 1.")] = None,
    row: Annotated[int | None, typer.Option(help="A record of that file, from 0.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the whole text.")] = False,
    config: Config = None,
) -> None:
    """Trace a token to its line, or a line to its fate."""
    from data_pipeline.cli.inspecting import Target, show

    show(_config(context, config), source, Target(document, token, file, line, row), as_json=as_json)


@app.command()
def verify(
    context: typer.Context,
    prefix: Annotated[str | None, typer.Argument(metavar="[PREFIX]", help="Any Megatron dataset instead.")] = None,
    source: Sources = None,
    config: Config = None,
) -> None:
    """Check the published datasets, byte for byte."""
    from data_pipeline.cli.upkeep import verify_prefix, verify_sources

    raise typer.Exit(
        0 if (verify_prefix(prefix) if prefix else verify_sources(_config(context, config), source)) else 1
    )


@app.command()
def clean(
    context: typer.Context,
    source: Sources = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    scores: Annotated[bool, typer.Option("--scores", help="Also the scores of other models and windows.")] = False,
    config: Config = None,
) -> None:
    """Remove old versions and unused intermediate files.

    It cannot know whether a trainer still reads an old version.
    """
    from data_pipeline.cli.upkeep import clean_sources

    raise typer.Exit(0 if clean_sources(_config(context, config), source, dry_run=dry_run, scores=scores) else 1)


@app.command()
def search(
    context: typer.Context,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many to show.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Config = None,
) -> None:
    """Show the Retro chunks that are nearest to a text."""
    from data_pipeline.cli.search import show_nearest

    show_nearest(_config(context, config), text, count=count, as_json=as_json)


# Megatron's flags take several values each, which argparse allows and typer does not.
_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


@app.command(context_settings=_PASS_ON)
def preprocess(context: typer.Context) -> None:
    """Tokenize documents (Megatron's preprocess_data.py)."""
    from data_pipeline.cli import megatron

    megatron.preprocess(context.args)


@app.command(context_settings=_PASS_ON)
def preprocess_nmt(context: typer.Context) -> None:
    """Tokenize aligned lines (preprocess_data_nmt.py)."""
    from data_pipeline.cli import megatron

    megatron.preprocess_nmt(context.args)


@app.command(context_settings=_PASS_ON)
def merge(context: typer.Context) -> None:
    """Join indexed datasets (merge_datasets.py)."""
    from data_pipeline.cli import megatron

    megatron.merge(context.args)


@app.command(context_settings=_PASS_ON)
def preprocess_mmdata(context: typer.Context) -> None:
    """Pair captions with images (preprocess_mmdata.py)."""
    from data_pipeline.cli import mmdata

    mmdata.preprocess_mmdata(context.args)


def main() -> None:
    from data_pipeline.cli.terminal import complain, escape_what_cannot_be_encoded

    collect_seldom()
    escape_what_cannot_be_encoded()
    try:
        app()
    except (UserError, OSError) as error:
        complain(str(error))
        sys.exit(1)
