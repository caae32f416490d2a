"""Gives every record a verdict from its stored signals, a row group at a time. Importing this loads numba."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from data_pipeline.config.curation import Curation
from data_pipeline.curation.language import known_languages
from data_pipeline.curation.personal_data import COUNT
from data_pipeline.curation.rules import languages_of, presets_of, rules, spared
from data_pipeline.errors import UserError
from data_pipeline.selection.reasons import Reason
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.evaluation import evaluation_records, passages_in, store_passages
from data_pipeline.stages.curation.inputs import Curated, curated_name, curation_inputs
from data_pipeline.stages.curation.near_duplicates import Clusters, signatures_of
from data_pipeline.stages.curation.priority import priority_source
from data_pipeline.stages.curation.signals import signal_folders, signal_groups, store_signals
from data_pipeline.stages.curation.verdicts import Verdicts
from data_pipeline.stages.results import Corpus, Files
from data_pipeline.stages.text.ingest import marks_of
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups, write_tables

ITEMS_IN_A_NOTE = 200  # Room for every language, and for the files of a large benchmark.


def curate(build: Build, files: Files, corpus: Corpus, name: str) -> Curated:
    """Writes `<name>.parquet`: each record's `reason` and `detail`, then the columns to publish."""
    curation, folders = build.curation, signal_folders(build)
    _check_languages(curation)
    if curation.decontaminate:
        store_passages(folders["contamination"], curation.decontaminate, curation.personal_data, build.settings.output)
    priorities = [priority_source(build, other) for other in curation.priority_over(build.name)]
    if curated_name(corpus.fingerprint, curation_inputs(build)) != name:
        raise UserError(f"An evaluation set or a priority source of '{build.name}' changed during the run. Run again.")
    store_signals(build, files, folders)
    passages_in.cache_clear()

    tally: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory(dir=build.root.staging) as scratch:
        groups = _judged(build, files, folders)
        if curation.near_duplicates:
            kept = (verdicts.kept for verdicts in _judged(build, files, folders))
            own = signatures_of(files, folders["minhash"], kept)
            clusters = Clusters(build, files, own, priorities, curation.near_duplicates.threshold, Path(scratch))
            groups = (_with_near_duplicates(verdicts, clusters) for verdicts in groups)

        def counted(verdicts: Verdicts) -> pa.Table:
            tally.update(verdicts.tally)
            return verdicts.table()

        first = counted(next(groups))
        write_tables(build.result(f"{name}.parquet"), first.schema, chain([first], map(counted, groups)))
    if curation.decontaminate:
        records = evaluation_records(folders["contamination"])
        heading = f"Evaluation records of under {curation.decontaminate.words} words, which cannot match"
        tally.update((heading, label) for label in records["set"].filter(records["is_short"]).to_pylist())
    return Curated(name, list(_notes(+tally)))


def _judged(build: Build, files: Files, folders: dict[str, Place]) -> Iterator[Verdicts]:
    """By all the steps that need no other document."""
    curation = build.curation
    streams = [signal_groups(files, build.work / "text", [COUNT])] if curation.personal_data else []
    streams += [signal_groups(files, folder) for kind, folder in folders.items() if kind != "minhash"]
    evaluation = evaluation_records(folders["contamination"]) if curation.decontaminate else None
    for marks, *groups in zip(read_groups(marks_of(build, files.corpus), ["fault", "first"]), *streams, strict=True):
        verdicts = Verdicts(marks)
        verdicts.columns = {name: group[name] for group in groups for name in group.column_names}
        signals = pa.table(verdicts.columns)
        if curation.personal_data:
            verdicts.count("Personal data", signals[COUNT].to_numpy() > 0, "documents with addresses replaced")
        if curation.language:
            verdicts.count("Languages found", verdicts.has_text, signals["language"])
        for rule in rules(signals, curation):
            dropped = verdicts.drop(rule.reason, rule.broken, rule.name)
            verdicts.count(f"Dropped by {rule.reason.label}", dropped, rule.name)
        for name, preset in presets_of(curation).items():
            if (where := spared(signals, preset) & verdicts.kept).any():
                verdicts.count(f"Spared the rules for English in {name}", where, signals["language"])
        if evaluation is not None:
            hits = evaluation.take(verdicts.columns.pop("evaluation_record"))
            verdicts.columns["contaminated_by"] = hits["set"]
            dropped = verdicts.drop(Reason.CONTAMINATED, hits["set"].is_valid().to_numpy(), hits["place"])
            verdicts.count("Contaminated by", dropped, hits["set"])
        yield verdicts


def _with_near_duplicates(verdicts: Verdicts, clusters: Clusters) -> Verdicts:
    firsts = clusters.firsts_for(verdicts.originals)
    verdicts.columns |= {"near_duplicate_of": firsts["record"], "near_duplicate_source": firsts["source"]}
    dropped = verdicts.drop(Reason.NEAR_DUPLICATE, firsts["record"].is_valid().to_numpy(), firsts["place"])
    verdicts.count("Near duplicates of documents in", dropped, firsts["source"])
    return verdicts


def _check_languages(curation: Curation) -> None:
    """A misspelt code would drop every document, or spare every one."""
    listed = {f"{name}.languages": languages_of(preset) for name, preset in presets_of(curation).items()}
    for setting, codes in (listed | {"language.keep": curation.language and curation.language.keep}).items():
        for code in codes or ():
            if code not in (known := known_languages()):
                raise UserError(f"curation.{setting}: '{code}' is not one of the codes: {' '.join(sorted(known))}")


def _notes(tally: Counter[tuple[str, str]]) -> Iterator[str]:
    for heading in dict.fromkeys(heading for heading, _ in tally):
        ranked = sorted((-count, item) for (its, item), count in tally.items() if its == heading)
        more = f", and {len(ranked) - ITEMS_IN_A_NOTE} more" if len(ranked) > ITEMS_IN_A_NOTE else ""
        yield f"{heading}: " + ", ".join(f"{item} ({-count:,})" for count, item in ranked[:ITEMS_IN_A_NOTE]) + more
