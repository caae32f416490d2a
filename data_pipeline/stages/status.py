"""What is left to do, and why, as `run`, `plan` and the sensor all ask it. Changes nothing."""

import re
from collections import defaultdict

import msgspec

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.stages.build import look_at
from data_pipeline.stages.context import Context
from data_pipeline.stages.provenance import plain
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.step import Step
from data_pipeline.stages.steps import shared_owners
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.pretrained import NOT_USED_YET


def steps_in(context: Context, asset: str) -> list[Step]:
    return [step for step in context.steps if step.is_on and step.asset and step.asset.name == asset]


def publications(context: Context) -> list[Publication]:
    """The publications that the settings ask for. A source's first is its dataset."""
    return [step for step in context.steps if step.is_on and isinstance(step, Publication)]


def why_stale(context: Context) -> list[str]:
    """Empty if all that is published of it is what a run would publish now."""
    return list(dict.fromkeys(reason for publication in publications(context) for reason in publication.why()))


def waiting_for(context: Context) -> dict[str, str]:
    """The sources that hold up the blend or Retro, and why each is out of date."""
    return publications(context)[-1].waiting_for()


def why_shared_stale(settings: Pipeline) -> list[str]:
    """Why the blend or Retro need a run of their own. Empty while they wait for a source."""
    for shared in (look_at(settings, name) for name in shared_owners(settings)):
        if reasons := why_stale(shared):
            return [] if waiting_for(shared) else [f"{shared.name.lstrip('_')}: {reason}" for reason in reasons]
    return []


def notices(context: Context) -> list[str]:
    return [notice for step in context.steps if step.is_on for notice in step.notices()]


def check_steps(context: Context, steps: list[Step]) -> None:
    """Raises for a mistake in those of the steps whose settings have changed. Read-only, it downloads no new model."""
    for step in (step for publication in publications(context) if steps for step in publication.changed_steps(steps)):
        if NOT_USED_YET not in str(step.key()):
            step.check()


def state_of(context: Context) -> str:
    """Changes with whatever decides a source's results, and with its limits.

    A name on the hub counts as it is written, since pinning it to a commit is the run's own doing.
    """
    steps = [step for publication in publications(context) for step in publication.lineage]
    keys = msgspec.json.encode([(step.label, step.version, plain(step.key(), defaults=False)) for step in steps])
    written = context.settings.model_dump(mode="json", include={"tokenizer", "scoring", "retro"})
    source = (context.settings.sources | context.settings.multimodal_sources)[context.name].model_dump(mode="json")
    inputs = [step.inputs() for step in steps if not isinstance(step, Publication)]
    return fingerprint(re.sub(rb"@([0-9a-f]{40}|not used yet)", b"", keys), inputs, written, source)


def plan(context: Context) -> dict[str, list[object]]:
    """What each asset would do, in the order of building. The context must be read-only, and is used up."""
    pending = [step for publication in publications(context) if publication.why() for step in publication.lineage]
    forecasts: dict[str, list[object]] = defaultdict(list)
    for step in [step for step in context.steps if step in pending and step.asset and not step.stored()]:
        if (forecast := step.forecast()) and forecast not in forecasts[step.asset.name]:
            forecasts[step.asset.name].append(forecast)
    return forecasts
