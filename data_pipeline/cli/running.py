"""`run`."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from data_pipeline.cli.project import dagster_home
from data_pipeline.cli.terminal import complain, say, say_table, showing_progress
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import Blend, Dataset
from data_pipeline.progress import duration
from data_pipeline.retro.published import RETRO
from data_pipeline.stages.blend import DATA_ARGS, Waiting, is_published, wanted_blend
from data_pipeline.stages.build import Build
from data_pipeline.stages.exports.published import current_export, wanted_exports
from data_pipeline.stages.multimodal.results import MediaDataset
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.report import write_report
from data_pipeline.stages.sources import source_build, why_shared_unfinished, why_unfinished
from data_pipeline.stages.status import notices
from data_pipeline.store.output import open_output, was_abandoned

log = logging.getLogger(__name__)


def run_sources(config: Path, overrides: Sequence[str], names: list[str] | None) -> bool:
    """One Dagster run for each stale source. A source that fails does not stop the others."""
    started, settings = time.monotonic(), load_settings(config, overrides)
    names = chosen_sources(settings, names)
    with showing_progress():
        stale, failed = _stale(settings, names)
        # A source of text takes the shared assets along in its own run.
        blend = None if failed or any(name in settings.sources for name in stale) else wanted_blend(settings)
        shared = why_shared_unfinished(settings, blend) if isinstance(blend, Blend) else []
        if launched := [*stale.items(), *([(None, shared)] if shared else [])]:
            failed |= _launch(config, overrides, launched)
    for message in dict.fromkeys(failed.values()):
        complain(f"{', '.join(name for name in failed if failed[name] == message)}: {message}")
    if done := [source_build(settings, name) for name in names if name not in failed]:
        say(f"Ran for {duration(time.monotonic() - started)}.\n" if launched else "Up to date.\n")
        _summarize(settings, done, blend or (Waiting({}) if "blend" in failed else wanted_blend(settings)))
    return not failed


def _stale(settings: Pipeline, names: list[str]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Why each stale source is, and why the others cannot be looked at."""
    stale, failed = {}, {}
    for name in names:
        try:
            build = source_build(settings, name)
            # Killed just after publishing, a run has still to be checked and cleared away.
            killed = ["its last run was killed"] if was_abandoned(settings.output, name) else []
            if reasons := killed + why_unfinished(build):
                log.info("%s: %s", name, "; ".join(reasons))
                stale[name] = reasons
            elif isinstance(build, Build):
                for notice in notices(build):
                    log.warning("%s: %s", name, notice)
        except UserError as error:
            failed[name] = str(error)
    return stale, failed


def _launch(config: Path, overrides: Sequence[str], runs: Sequence[tuple[str | None, list[str]]]) -> dict[str, str]:
    from data_pipeline.orchestration.launch import Launcher

    launcher = Launcher(config, overrides, dagster_home(config))
    try:
        return {what: why for run in runs for what, why in launcher.run(*run).items()}
    except KeyboardInterrupt:
        log.info("Interrupted. Finished work is kept: the same command carries on from here.")
        raise SystemExit(130) from None


def say_counts(datasets: Sequence[Dataset | MediaDataset], blend: Blend | None = None) -> None:
    shares = {
        part.source: f"{part.share:.1%}, {part.epochs:.2f} epochs" if part.split == "train" else part.split
        for part in (blend.sources if blend else [])
    }
    rows = [("source", "read", "kept", "tokens", "blend" if blend else "", "dropped")]
    for dataset in datasets:
        counts = ("" if count is None else f"{count:,}" for count in (dataset.read, dataset.kept, dataset.tokens))
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in dataset.dropped.items())
        rows.append((dataset.source, *counts, shares.get(dataset.source, ""), dropped or "none"))  # type: ignore[arg-type]
    say_table(rows, "<>>>><")


def _summarize(settings: Pipeline, builds: list[Build | MediaBuild], blend: Blend | Waiting) -> None:
    root = open_output(settings.output)
    datasets = [dataset for build in builds if (dataset := build.published())]
    published = blend if isinstance(blend, Blend) and is_published(settings, blend) else None
    say_counts(datasets, published)
    if trials := [own.source for own in datasets if isinstance(own, Dataset) and "limit" in own.reading]:
        say(f"Read only up to a `limit`, as a trial: {', '.join(trials)}.")
    if settings.sources and not settings.scoring:
        say("Scoring is off.")
    if published and published.caution:
        say(published.caution)
    say()
    places = [("Dataset", str(root / (own.prefix if isinstance(own, Dataset) else own.energon))) for own in datasets]
    exports = (current_export(own, kind) for own in builds if isinstance(own, Build) for kind in wanted_exports(own))
    places += [("Export", str(root / export.folder)) for export in exports if export]
    if settings.sources:
        waiting = f": {blend}" if isinstance(blend, Waiting) and blend.sources else ""
        places.append(("Blend", str(root / DATA_ARGS) if published else f"not published{waiting}"))
    if published and settings.retro and not why_shared_unfinished(settings, published):
        places.append(("Retro", str(root / RETRO)))
    say_table([*places, ("Report", str(write_report(settings)))], "<<")
