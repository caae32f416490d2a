"""`run`."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_pipeline.cli.project import dagster_home
from data_pipeline.cli.terminal import complain, say, say_table, showing_progress
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import BLEND, Blend
from data_pipeline.progress import duration
from data_pipeline.stages.build import look_at, open_for_checks
from data_pipeline.stages.context import Context
from data_pipeline.stages.dataset import SourceDataset
from data_pipeline.stages.publication import Waiting
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import check_steps, notices, publications, why_shared_stale, why_stale
from data_pipeline.stages.step import with_needs
from data_pipeline.stages.steps import shared_owners
from data_pipeline.stages.text.source import listing_once
from data_pipeline.stages.upgrade import is_behind
from data_pipeline.store.output import open_output, was_abandoned

log = logging.getLogger(__name__)


def run_sources(config: Path, overrides: Sequence[str], names: list[str] | None) -> bool:
    """One Dagster run for each stale source. A source that fails does not stop the others."""
    started, settings = time.monotonic(), load_settings(config, overrides)
    names = sources_to_build(settings, names)
    is_behind(open_output(settings.output))  # It refuses a folder that is not an output.
    with listing_once():
        with showing_progress():
            if (anyone := Context(settings, BLEND, open_output(settings.output))).root != anyone.output:
                log.info("This is a trial, so it is published in %s", anyone.root)
            stale, failed = _stale(settings, names)
            if len(stale) > 1:
                _warn_of_mistakes(settings, list(stale))
        # A source that the blend needs takes the shared assets along in its own run.
        shared = [] if failed or stale.keys() & settings.sources.keys() else why_shared_stale(settings)
        if not (runs := [*stale.items(), *([(None, shared)] if shared else [])]):
            return _conclude(settings, names, failed, "Up to date.")
    with showing_progress():
        failed |= _launch(config, overrides, runs)
    return _conclude(settings, names, failed, f"Ran for {duration(time.monotonic() - started)}.")


def _conclude(settings: Pipeline, names: list[str], failed: dict[str, str], outcome: str) -> bool:
    for message in dict.fromkeys(failed.values()):
        complain(f"{', '.join(name for name in failed if failed[name] == message)}: {message}")
    if done := [look_at(settings, name) for name in names if name not in failed]:
        say(f"{outcome}\n")
        _summarize(settings, done)
    return not failed


def sources_to_build(settings: Pipeline, names: list[str] | None) -> list[str]:
    """The named sources, or all. A trial published aside takes only its own: the others would be copied whole."""
    anyone = Context(settings, BLEND, open_output(settings.output))
    return chosen_sources(settings, names or (settings.trials if anyone.root != anyone.output else None))


def _stale(settings: Pipeline, names: list[str]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Why each stale source is, and why the others cannot be looked at."""
    stale, failed = {}, {}
    for name in names:
        try:
            source = look_at(settings, name)
            # Killed just after publishing, a run has still to be checked and cleared away.
            killed = ["its last run was killed"] if was_abandoned(settings.output, name) else []
            if reasons := killed + why_stale(source):
                log.info("%s: %s", name, "; ".join(reasons))
                stale[name] = reasons
            for notice in () if reasons else notices(source):
                log.warning("%s: %s", name, notice)
        except UserError as error:
            failed[name] = str(error)
    return stale, failed


def _warn_of_mistakes(settings: Pipeline, names: list[str]) -> None:
    """A source fails for its mistake when its turn comes, but that may be hours from now."""
    mistakes: dict[str, list[str]] = {}
    with open_for_checks(settings) as opened:
        for name in names:
            try:
                check_steps(source := opened(name), with_needs(source.steps))
            except UserError as error:
                mistakes.setdefault(str(error), []).append(name)
    for message, wrong in mistakes.items():
        if wrong != names:  # Otherwise all fail at once.
            log.warning("%s will fail: %s", ", ".join(wrong), message)


def _launch(config: Path, overrides: Sequence[str], runs: Sequence[tuple[str | None, list[str]]]) -> dict[str, str]:
    from data_pipeline.orchestration.launch import Launcher

    launcher = Launcher(config, overrides, dagster_home(config))
    try:
        return {what: why for run in runs for what, why in launcher.run(*run).items()}
    except KeyboardInterrupt:
        log.info("Interrupted. Finished work is kept: the same command carries on from here.")
        raise SystemExit(130) from None


def say_counts(datasets: Sequence[Any], blend: Blend | None = None) -> None:
    shares = {
        part.source: f"{part.share:.1%}, {part.epochs:.2f} epochs" if part.split == "train" else part.split
        for part in (blend.sources if blend else [])
    }
    rows: list[tuple[str, ...]] = [("source", "read", "kept", "tokens", "blend" if blend else "", "dropped")]
    for dataset in datasets:
        counts = ("" if count is None else f"{count:,}" for count in (dataset.read, dataset.kept, dataset.tokens))
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in dataset.dropped.items())
        rows.append((dataset.source, *counts, shares.get(dataset.source, ""), dropped or "none"))
    say_table(rows, "<>>>><")


def _summarize(settings: Pipeline, sources: list[Context]) -> None:
    built = [(step, step.published()) for source in sources for step in publications(source)]
    shared = {step.name: step for name in shared_owners(settings) for step in publications(look_at(settings, name))}
    blend = shared[BLEND].stored() if shared else None
    say_counts([dataset for step, dataset in built if dataset and isinstance(step, SourceDataset)], blend)
    if trials := [
        source.name for source in sources if source.name in settings.sources and settings.sources[source.name].limit
    ]:
        say(f"Read only up to a `limit`, as a trial: {', '.join(trials)}.")
    if sources[0].root != sources[0].output:
        say(f"The trial is in {sources[0].root}. What was published before is untouched.")
    if unscored := [name for name in settings.sources if not settings.scoring_for(name)]:
        say(
            "Scoring is off."
            if len(unscored) == len(settings.sources)
            else f"Scoring is off for {', '.join(unscored)}."
        )
    if blend and blend.caution:
        say(blend.caution)
    say()
    built += [(step, step.stored()) for step in shared.values()]
    places = [(shown[0], str(shown[1])) for step, summary in built if summary and (shown := step.shown(summary))]
    places.sort(key=lambda row: row[0] != "Dataset")
    if shared and not blend and sources[0].root == sources[0].output:
        waiting = shared[BLEND].waiting_for()
        places.append(("Blend", f"not published: {Waiting(waiting)}" if waiting else "not published"))
    say_table([*places, ("Report", str(write_report(settings)))], "<<")
