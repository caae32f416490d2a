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
    return _result(corpus.fingerprint, counts | corpus.faults | unread | problems | _work(build, "reading"))


def of_tokens(build: Build, encoded: Encoded) -> dg.MaterializeResult:
    facts = {"tokens": encoded.tokens, "tokenizer": build.tokenizer.identity, "engine": encoded.engine}
    return _result(encoded.fingerprint, facts | _work(build, "tokenizing"))


def of_curation(build: Build, curated: Curated | None) -> dg.MaterializeResult:
    if not curated:
        return _result("off", {"curation": "off"})
    return _result(curated.fingerprint, {"findings": dg.MetadataValue.json(curated.notes)} | _work(build, "measuring"))


def of_export(build: Build, export: Export) -> dg.MaterializeResult:
    facts = {"dagster/row_count": export.documents, "tokens": export.tokens, "files": len(export.files)}
    return _result(
        export.fingerprint, facts | {"folder": _path(build.root / export.folder)} | _work(build, "exporting")
    )


def of_scores(build: Build, scores: Scores | None) -> dg.MaterializeResult:
    if not (scores and build.model):
        return _result("off", {"scoring": "off"})
    facts = {
        "dagster/row_count": scores.documents,
        "tokens": scores.scored_tokens,
        "estimated documents": scores.estimated,
        "median perplexity": scores.median_perplexity,
        "model": build.model.identity,
        "window": scores.window,
        "precision": scores.precision,
    }
    return _result(scores.fingerprint, facts | _work(build, "scoring"))


def of_selection(build: Build, selection: Selection) -> dg.MaterializeResult:
    counts = {"dagster/row_count": selection.kept, "read": selection.read, "tokens": selection.tokens}
    dropped = {f"dropped: {reason}": count for reason, count in selection.dropped.items()}
    plots = {f"plot: {name.removesuffix('.png')}": _image(png) for name, png in selection.plots.items()}
    return _result(selection.fingerprint, counts | dropped | plots | {"plots": _path(build.home / "plots")})


def of_dataset(build: Build, dataset: Dataset, report: Place, faults: dict[str, list[str]]) -> dg.MaterializeResult:
    facts = {"dagster/row_count": dataset.kept, "tokens": dataset.tokens, "dtype": dataset.dtype}
    paths = {"prefix": build.root / dataset.prefix, "documents": build.root / dataset.documents, "report": report}
    checks = [
        dg.AssetCheckResult(
            check_name=name, passed=not found, description="; ".join(found) or None, metadata={"source": build.name}
        )
        for name, found in faults.items()
    ]
    shown = facts | {name: _path(place) for name, place in paths.items()} | _work(build, "indexing")
    return _result(dataset.fingerprint, shown, checks)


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
    facts |= {"data args": _path(root / DATA_ARGS), "per-split data args": _path(root / PER_SPLIT_DATA_ARGS)}
    plot = _image((root / BLEND_PLOT).read() or b"")
    return _result(blend.fingerprint, facts | {"plot: sources": plot, "report": _path(report)})


def _result(
    version: str, facts: dict[str, Any], checks: list[dg.AssetCheckResult] | None = None
) -> dg.MaterializeResult:
    return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=facts, check_results=checks)


def _work(build: Build | MediaBuild, activity: str) -> dict[str, Any]:
    if not ((meter := build.meters.get(activity)) and meter.done):
        return {"work in this run": "none needed"}
    return {f"{meter.unit} in this run": meter.done, f"{meter.unit} a second": round(meter.rate)}


def _path(place: Place) -> dg.MetadataValue:
    return dg.MetadataValue.path(str(place))


def _image(png: bytes) -> dg.MetadataValue:
    return dg.MetadataValue.md(f"![plot]({data_uri(png)})")
