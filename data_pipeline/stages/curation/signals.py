"""Each shard's signals, in `work/signals/<kind's fingerprint>/<shard>.parquet`. No threshold enters those names."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from data_pipeline.curation.rules import languages_of, presets_of
from data_pipeline.execution.shards import map_shards
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import NEAR_DUPLICATES_VERSION, VERSION, evaluation_state
from data_pipeline.stages.results import Files
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_joined, read_table, write_table

# A kind of signal takes about this many times as long as tokenizing does.
COST = 5


@dataclass(frozen=True)
class _Task:
    text: Place
    folders: dict[str, Place]
    """Of the kinds that this shard lacks."""
    words: int


def signal_folders(build: Build) -> dict[str, Place]:
    """By kind, for the kinds that the settings need."""
    curation = build.curation
    presets = presets_of(curation)
    needs_language = curation.language or any(languages_of(preset) is not None for preset in presets.values())
    kinds: dict[str, object] = dict.fromkeys(["language", *presets] if needs_language else presets)
    if curation.decontaminate:
        personal = curation.personal_data and curation.personal_data.model_dump()
        kinds["contamination"] = curation.decontaminate.words, evaluation_state(build), personal
    yielded_to = (build.settings.curation_for(name).priority_over(name) for name in build.settings.sources)
    if curation.near_duplicates or any(build.name in names for names in yielded_to):
        kinds["minhash"] = NEAR_DUPLICATES_VERSION
    return {kind: build.work / "signals" / fingerprint(VERSION, kind, given) for kind, given in kinds.items()}


def missing_signals(files: Files, folders: dict[str, Place]) -> dict[str, dict[str, Place]]:
    """For each shard that lacks any, the folders that lack it."""
    missing: dict[str, dict[str, Place]] = {}
    for kind, folder in folders.items():
        stored = set(folder.names())
        for placed in files.shards():
            if f"{placed.shard.id}.parquet" not in stored:
                missing.setdefault(placed.shard.id, {})[kind] = folder
    return missing


def store_signals(build: Build, files: Files, folders: dict[str, Place]) -> None:
    if not (missing := missing_signals(files, folders)):
        return
    words = given.words if (given := build.curation.decontaminate) else 0
    sizes = {placed.shard.id: placed.shard.text_bytes for placed in files.shards()}
    tasks = [_Task(build.text_of(shard), lacking, words) for shard, lacking in missing.items()]
    costs = [sizes[shard] * COST * len(lacking) for shard, lacking in missing.items()]
    with build.track("measuring", sum(sizes[shard] for shard in missing), "bytes") as meter:
        for shard, _ in zip(missing, map_shards(_measure_shard, tasks, costs, build.workers), strict=True):
            meter.advance(sizes[shard])


def signal_groups(files: Files, folder: Place, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """A row for each record, in the same groups as any stored table of the source's records."""
    return read_joined((folder / f"{placed.shard.id}.parquet" for placed in files.shards()), columns)


def unused_signals(build: Build, files: Files) -> list[Place]:
    used, shards = signal_folders(build).values(), {placed.shard.id for placed in files.shards()}
    wanted = {build.work / "signals": {folder.name for folder in used}} | dict.fromkeys(used, shards)
    return [place for folder, stems in wanted.items() for place in all_but(folder, stems)]


def _measure_shard(task: _Task) -> None:
    texts = read_table(task.text, ["text"])["text"].fill_null("").to_pylist()
    for kind, folder in task.folders.items():
        write_table(folder / task.text.name, _measure(kind, texts, task))


def _measure(kind: str, texts: list[str], task: _Task) -> pa.Table:
    # Not at the top, since `clean` and runs with nothing to measure need neither numba nor fastText.
    from data_pipeline.curation import language, minhash, quality
    from data_pipeline.stages.curation.evaluation import passages_in

    if kind == "language":
        return language.languages(texts)
    if kind == "contamination":
        return pa.table({"evaluation_record": passages_in(task.folders[kind]).found_in(texts, task.words)})
    if kind == "minhash":
        return pa.table({"signature": minhash.signature_column(texts)})
    return getattr(quality, kind)(texts)
