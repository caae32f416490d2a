"""What Dagster's UI shows of each stage's result. A data version is the result's fingerprint."""

from typing import Any

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import Blend, Dataset
from data_pipeline.reports.page import data_uri
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.blend import BLEND_PLOT, DATA_ARGS, PER_SPLIT_DATA_ARGS
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import Curated
from data_pipeline.stages.exports.published import Export
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.results import Corpus, Encoded, Scores
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place


def of_corpus(build: Build, corpus: Corpus) -> dg.MaterializeResult:
    counts = {"dagster/row_count": corpus.records, "files": corpus.files, "text bytes": corpus.text_bytes}
    unread = {"files not read": dg.MetadataValue.json(build.listing.skipped)} if build.listing.skipped else {}
    problems = {"first unreadable": dg.MetadataValue.json(corpus.problems)} if corpus.problems else {}
    return materialized(corpus.fingerprint, counts | corpus.faults | unread | problems | work_done(build, "reading"))


def of_tokens(build: Build, encoded: Encoded) -> dg.MaterializeResult:
    facts = {"tokens": encoded.tokens, "tokenizer": build.tokenizer.identity, "engine": encoded.engine}
    return materialized(encoded.fingerprint, facts | work_done(build, "tokenizing"))


def of_curation(build: Build, curated: Curated | None) -> dg.MaterializeResult:
    if not curated:
        return materialized("off", {"curation": "off"})
    findings = {topic: found for topic, _, found in (note.partition(": ") for note in curated.notes)}
    return materialized(curated.fingerprint, findings | work_done(build, "measuring"))


def of_export(build: Build, export: Export) -> dg.MaterializeResult:
    facts = {"dagster/row_count": export.documents, "tokens": export.tokens, "files": len(export.files)}
    return materialized(
        export.fingerprint, facts | {"folder": path_of(build.root / export.folder)} | work_done(build, "exporting")
    )


def of_scores(build: Build, scores: Scores | None) -> dg.MaterializeResult:
    if not (scores and build.model):
        return materialized("off", {"scoring": "off"})
    facts = {
        "dagster/row_count": scores.documents,
        "tokens": scores.scored_tokens,
        "estimated documents": scores.estimated,
        "median perplexity": scores.median_perplexity,
        "model": build.model.identity,
        "window": scores.window,
        "precision": scores.precision,
    }
    return materialized(scores.fingerprint, facts | work_done(build, "scoring"))


def of_selection(build: Build, selection: Selection) -> dg.MaterializeResult:
    counts = {"dagster/row_count": selection.kept, "read": selection.read, "tokens": selection.tokens}
    dropped = {f"dropped: {reason}": count for reason, count in selection.dropped.items()}
    plots = {f"plot: {name.removesuffix('.png')}": image_of(png) for name, png in selection.plots.items()}
    return materialized(selection.fingerprint, counts | dropped | plots | {"plots": path_of(build.home / "plots")})


def of_dataset(build: Build, dataset: Dataset, report: Place, faults: dict[str, list[str]]) -> dg.MaterializeResult:
    facts = {"dagster/row_count": dataset.kept, "tokens": dataset.tokens, "dtype": dataset.dtype}
    paths = {"prefix": build.root / dataset.prefix, "documents": build.root / dataset.documents, "report": report}
    checks = [
        dg.AssetCheckResult(
            check_name=name, passed=not found, description="; ".join(found) or None, metadata={"source": build.name}
        )
        for name, found in faults.items()
    ]
    shown = facts | {name: path_of(place) for name, place in paths.items()} | work_done(build, "indexing")
    return materialized(dataset.fingerprint, shown, checks)


def of_blend(settings: Pipeline, blend: Blend, report: Place) -> dg.MaterializeResult:
    root = open_output(settings.output)
    rows = [
        dg.TableRecord(
            {
                "source": part.source,
                "split": part.split,
                "tokens": part.tokens,
                "drawn": part.drawn,
                "share": round(part.share, 4),
                "epochs": round(part.epochs, 3),
            }
        )
        for part in blend.sources
    ]
    facts = {"tokens": blend.tokens, "tokens drawn": blend.drawn, "mix": dg.MetadataValue.table(rows)}
    facts |= {"data args": path_of(root / DATA_ARGS), "per-split data args": path_of(root / PER_SPLIT_DATA_ARGS)}
    facts |= {"caution": blend.caution} if blend.caution else {}
    plot = image_of((root / BLEND_PLOT).read() or b"")
    return materialized(blend.fingerprint, facts | {"plot: sources": plot, "report": path_of(report)})


def materialized(
    version: str, facts: dict[str, Any], checks: list[dg.AssetCheckResult] | None = None
) -> dg.MaterializeResult:
    return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=facts, check_results=checks)


def work_done(build: Build | MediaBuild, activity: str) -> dict[str, Any]:
    if not ((meter := build.meters.get(activity)) and meter.done):
        return {"work in this run": "none needed"}
    return {f"{meter.unit} in this run": meter.done, f"{meter.unit} a second": round(meter.rate)}


def path_of(place: Place) -> dg.MetadataValue:
    return dg.MetadataValue.path(str(place))


def image_of(png: bytes) -> dg.MetadataValue:
    return dg.MetadataValue.md(f"![plot]({data_uri(png)})")
