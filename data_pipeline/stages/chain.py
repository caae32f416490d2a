"""Builds assets as plain functions, without Dagster.

Each returns what is stored if that is up to date. Otherwise it first computes whatever it lacks upstream. Each may
therefore be called alone, in any order, any number of times.
"""

import logging
from typing import Any

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND, Blend, Dataset
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.build import open_build
from data_pipeline.stages.context import Context
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.repair import ensure_with_repair
from data_pipeline.stages.status import check_steps, notices, steps_in
from data_pipeline.stages.step import with_needs
from data_pipeline.stages.text.results import Corpus, Judged, Scores, Tokenized

log = logging.getLogger(__name__)


def build_asset(context: Context, asset: str) -> Any:
    """The summary of the asset's last step, or None if this source has no step in it."""
    steps = steps_in(context, asset)
    # A run of all assets starts with the first step, or asks for a publication. Both find the later steps' mistakes.
    is_whole_run = any(step is context.steps[0] or isinstance(step, Publication) for step in steps)
    if not context.checked:
        for notice in notices(context):
            log.warning("%s: %s", context.name, notice)
    ahead = with_needs(context.steps if is_whole_run else steps)
    check_steps(context, [step for step in ahead if step.label not in context.checked])
    context.checked.update(step.label for step in ahead)
    return [None, *map(ensure_with_repair, steps)][-1]


def ingest(source: Context) -> Corpus:
    return build_asset(source, "raw_corpus")


def tokenize(source: Context) -> Tokenized:
    return build_asset(source, "tokenized_corpus")


def curate(source: Context) -> Judged | None:
    """None if no step of curation is on."""
    last, steps = build_asset(source, "curated_corpus"), steps_in(source, "curated_corpus")
    return last and Judged(last.fingerprint, [note for step in steps for note in getattr(step.ensure(), "notes", [])])


def score(source: Context) -> Scores | None:
    """Scores with every language model. Returns the result of `scoring`, or None if that is off."""
    build_asset(source, "perplexity_scores")
    return source.results["scores"][1] if source.settings.scoring_for(source.name) else None


def sample(source: Context) -> Selection:
    return build_asset(source, "sampled_corpus")


def index(source: Context) -> Dataset:
    return build_asset(source, "indexed_dataset")


def build_shared(settings: Pipeline, owner: str, asset: str) -> Any:
    """An asset of the blend or of Retro. Raises `Waiting` unless every source is up to date."""
    with open_build(settings, owner, wait=True) as shared:
        return build_asset(shared, asset)


def publish_blend(settings: Pipeline) -> Blend:
    return build_shared(settings, BLEND, "training_blend")
