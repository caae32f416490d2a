"""`plan`."""

from collections.abc import Sequence
from pathlib import Path

from data_pipeline.cli.terminal import complain, say, say_table
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.stages.blend import Waiting, is_published, wanted_blend
from data_pipeline.stages.build import Build
from data_pipeline.stages.plan import ToScore, plan
from data_pipeline.stages.sources import source_build, why_shared_unfinished
from data_pipeline.stages.status import notices


def show_plan(config: Path, overrides: Sequence[str], names: list[str] | None) -> bool:
    settings = load_settings(config, overrides)
    names, failed, to_score = chosen_sources(settings, names), [], {}
    for name in names:
        try:
            build = source_build(settings, name)
            planned = plan(build)
        except UserError as error:
            complain(f"{name}: {error}")
            failed.append(name)
            continue
        say(f"{name}: {'; '.join(planned.reasons) or 'up to date'}")
        if planned.scoring:
            to_score[name] = planned.scoring
        if planned.steps:
            say_table([("", asset, step) for asset, step in planned.steps.items()], "<<<")
        for notice in notices(build) if isinstance(build, Build) else ():
            say(f"  {notice}")
    if settings.sources:
        _plan_shared(settings, [name for name in names if name not in failed])
    if to_score:
        _plan_scoring(to_score)
    return not failed


def _plan_scoring(to_score: dict[str, ToScore]) -> None:
    total, first = sum(to_score.values(), ToScore()), next(iter(to_score))
    if total.rate:
        say(f"\nTo score in all: {total} at the {total.rate:,.0f} tokens/s measured earlier.")
    else:
        say(f"\nTo score in all: {total}. A trial measures how long that takes:")
        say(f"  data-pipeline run --source {first} sources.{first}.limit=50")


def _plan_shared(settings: Pipeline, built: list[str]) -> None:
    blend, retro = wanted_blend(settings), "index the chunks and find neighbours, once the blend is published"
    if isinstance(blend, Waiting):
        left = ", ".join(name for name in blend.sources if name not in built)
        say(
            f"blend: not published until these are up to date too: {left}"
            if left
            else "blend: publish once the sources are built"
        )
    elif is_published(settings, blend):
        say("blend: up to date")
        retro = "; ".join(why_shared_unfinished(settings, blend)) or "up to date"
    else:
        say("blend: publish; its weights, budget or paths changed")
    if settings.retro:
        say(f"retro: {retro}")
