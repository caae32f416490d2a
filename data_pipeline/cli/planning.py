"""`plan`."""

import shlex
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from data_pipeline.cli.running import sources_to_build
from data_pipeline.cli.terminal import complain, say, say_table
from data_pipeline.config.load import config_path, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.stages.build import look_at
from data_pipeline.stages.status import check_steps, notices, plan, waiting_for, why_stale
from data_pipeline.stages.steps import shared_owners
from data_pipeline.stages.text.estimate import ToScore
from data_pipeline.stages.text.source import listing_once
from data_pipeline.stages.upgrade import is_behind
from data_pipeline.store.output import open_output


@listing_once()
def show_plan(config: Path, overrides: Sequence[str], names: list[str] | None) -> bool:
    settings = load_settings(config, overrides)
    names, failed = sources_to_build(settings, names), []
    to_score: dict[str, list[ToScore]] = {}
    if is_behind(open_output(settings.output)):
        say(f"{settings.output} was written by an earlier release. The next run upgrades it, and keeps its scores.")
        say("It then reads the raw files again, and publishes what comes out differently; the changelog says what may.")
        return True
    for name in names:
        try:
            source = look_at(settings, name)
            check_steps(source, source.steps if (reasons := why_stale(source)) else [])
            steps = plan(source)
        except UserError as error:
            complain(f"{name}: {error}")
            failed.append(name)
            continue
        say(f"{name}: {'; '.join(reasons) or 'up to date'}")
        if steps:
            say_table([("", asset, "; ".join(map(str, forecasts))) for asset, forecasts in steps.items()], "<<<")
        if amounts := [
            forecast for forecasts in steps.values() for forecast in forecasts if isinstance(forecast, ToScore)
        ]:
            to_score[name] = amounts
        for notice in notices(source):
            say(f"  {notice}")
    for name in shared_owners(settings):
        say(f"{name.lstrip('_')}: {_plan_shared(settings, name, [name for name in names if name not in failed])}")
    if to_score:
        _plan_scoring(to_score, [*([] if config == config_path() else ["--config", str(config)]), *overrides])
    return not failed


def _plan_scoring(to_score: dict[str, list[ToScore]], arguments: list[str]) -> None:
    totals: dict[str, ToScore] = {}
    for amount in chain.from_iterable(to_score.values()):
        totals[amount.label] = totals[amount.label] + amount if amount.label in totals else amount
    if len(totals) == 1:
        say(f"\nTo score in all: {_cost(*totals.values())}.")
    else:
        say("\nTo score in all:")
        say_table([("", label, _cost(total)) for label, total in totals.items()], "<<<")
    if untimed := [name for name, amounts in to_score.items() if not all(amount.rate for amount in amounts)]:
        say("A trial measures how long that takes, and replaces nothing:")
        say(f"  data-pipeline run {shlex.join(['--source', untimed[0], *arguments, f'sources.{untimed[0]}.limit=50'])}")


def _cost(total: ToScore) -> str:
    if not total.rate:
        return total.amount
    return f"{total.amount} at the {total.rate:,.{0 if total.rate > 20 else 1}f} {total.unit}/s measured earlier"


def _plan_shared(settings: Pipeline, name: str, built: list[str]) -> str:
    shared = look_at(settings, name)
    waiting = waiting_for(shared)
    if left := [source for source in waiting if source in settings.sources and source not in built]:
        return f"not published until these are up to date too: {', '.join(left)}"
    if waiting:
        return "publish once the sources are built"
    return f"publish; {'; '.join(reasons)}" if (reasons := why_stale(shared)) else "up to date"
