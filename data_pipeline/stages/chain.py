"""The stages of a source, as plain functions of a `Build`.

Each returns its stored summary if its fingerprint has one. Otherwise it calls the stages before it, computes, and
stores. Each may therefore be called alone, in any order, any number of times.
"""

import logging
import re
from collections.abc import Callable

import pyarrow as pa
from msgspec.structs import replace

from data_pipeline.errors import UserError
from data_pipeline.formats.published import DATASET_MANIFEST, Dataset
from data_pipeline.progress import counted
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import Curated
from data_pipeline.stages.repair import stage
from data_pipeline.stages.results import Corpus, Encoded, Files, Scores
from data_pipeline.stages.status import encoded_name, is_whole, notices
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.index import write_dataset
from data_pipeline.stages.text.ingest import read_files
from data_pipeline.stages.text.reference_model import start_token, windowing_of
from data_pipeline.stages.text.sample import compute_selection
from data_pipeline.stages.text.score import compute_scores
from data_pipeline.stages.text.survey import survey
from data_pipeline.stages.text.tokenize import encode
from data_pipeline.stages.tokenizers import StoredTokenizer, framing, model_tokenizer, training_tokenizer
from data_pipeline.stages.verify import check_accounting, check_bytes
from data_pipeline.store.manifests import Manifest, encode_manifest, load_manifest, save_manifest

log = logging.getLogger(__name__)

PLOT = re.compile(r"(length|perplexity|length_perplexity|column_\d\w*)\.png")


@stage
def ingest(build: Build) -> Corpus:
    if not build.last_read():
        _check_models(build)
    _, corpus = _corpus(build)
    for notice in notices(build, corpus):
        log.warning("%s: %s", build.name, notice)
    return corpus


@stage
def tokenize(build: Build) -> Encoded:
    return _encoded(build, training_tokenizer(build))


@stage
def curate(build: Build) -> Curated | None:
    """None if no step of curation is on."""
    return _curated(build)


@stage
def score(build: Build) -> Scores | None:
    """None if scoring is off."""
    return _scores(build)


@stage
def sample(build: Build) -> Selection:
    selection = _selection(build)
    for stale in {name for name in (build.home / "plots").names() if PLOT.fullmatch(name)} - set(selection.plots):
        (build.home / "plots" / stale).remove()
    for name, png in selection.plots.items():
        (build.home / "plots" / name).update(png)
    return selection


@stage
def index(build: Build) -> Dataset:
    _, corpus = _corpus(build)
    name = build.fingerprints(corpus.fingerprint).dataset
    manifest = build.home / "datasets" / name / DATASET_MANIFEST
    dataset, current = load_manifest(manifest, Dataset), build.published()
    training_tokenizer(build)  # The dataset names its stored copy, which this restores if need be.
    # An older version may have lain unchecked for long.
    is_older = not current or current.fingerprint != name
    if not dataset or not is_whole(build.root, dataset) or (is_older and check_bytes(build.root, dataset)):
        dataset = write_dataset(_columns(build, _scores(build)), _selection(build), name)
        if faults := check_accounting(build.root, dataset):
            raise UserError(f"The dataset was not published: {faults[0]}")
        save_manifest(manifest, dataset, durable=True)
        log.info("%s: kept %s of %s", build.name, f"{dataset.kept:,}", counted(dataset.read, "record"))
    dataset = replace(dataset, reading=build.reading)
    (build.home / "current.json").update(encode_manifest(dataset))
    return dataset


def _check_models(build: Build) -> None:
    """A wrong name should fail now, not after hours of reading."""
    framing(build)
    if build.model:
        windowing_of(build)
        start_token(model_tokenizer(build).spec)


def _once(build: Build, name: str, kind: type[Manifest], compute: Callable[[str], Manifest]) -> Manifest:
    place = build.result(f"{name}.json")
    if not (summary := load_manifest(place, kind)):
        summary = save_manifest(place, compute(name))
        pa.default_memory_pool().release_unused()  # The next stage's workers need it.
    return summary


def _corpus(build: Build) -> tuple[Files, Corpus]:
    last = build.last_read()
    unchanged = last and (last.raw_state, last.skipped) == (build.raw_state, build.listing.skipped)
    files = last if last and unchanged and build.result(f"{last.corpus}.json").size() else read_files(build)
    corpus = _once(build, files.corpus, Corpus, lambda _: survey(build, files))
    unreadable, most = corpus.faults.get("unreadable", 0), build.source.max_unreadable
    if unreadable / corpus.records > most:
        raise UserError(
            f"{unreadable:,} of {counted(corpus.records, 'record')} in {build.source.path or build.source.dataset} "
            f"cannot be read, more than the {most * 100:g}% that sources.{build.name}.max_unreadable allows:\n  "
            + "\n  ".join(corpus.problems)
        )
    return files, corpus


def _encoded(build: Build, tokenizer: StoredTokenizer) -> Encoded:
    files, _ = _corpus(build)
    name = encoded_name(files.corpus, tokenizer.spec.encoding)
    return _once(build, name, Encoded, lambda name: encode(build, files, tokenizer, name))


def _curated(build: Build) -> Curated | None:
    files, corpus = _corpus(build)

    def compute(name: str) -> Curated:
        from data_pipeline.stages.curation.curate import curate

        return curate(build, files, corpus, name)

    name = build.fingerprints(files.corpus).curation
    return _once(build, name, Curated, compute) if name else None


def _columns(build: Build, scores: Scores | None = None) -> Columns:
    files, _ = _corpus(build)
    curated, encoded = _curated(build), _encoded(build, training_tokenizer(build))
    columns = Columns(build, files, encoded, framing(build).length, curated, scores)
    columns.prepare()
    return columns


def _scores(build: Build) -> Scores | None:
    def compute(name: str) -> Scores:
        return compute_scores(_columns(build), _encoded(build, model_tokenizer(build)), name)

    return _once(build, build.fingerprints(_corpus(build)[0].corpus).scores, Scores, compute) if build.model else None


def _selection(build: Build) -> Selection:
    files, corpus = _corpus(build)

    def compute(name: str) -> Selection:
        return compute_selection(_columns(build, _scores(build)), corpus, name)

    return _once(build, build.fingerprints(files.corpus).selection, Selection, compute)
