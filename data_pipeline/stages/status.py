"""Whether a source is up to date, and if not, why. Reads only listings and manifests, and changes nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from data_pipeline.formats.published import DATASET_MANIFEST, Dataset, Published
from data_pipeline.progress import counted
from data_pipeline.readers.listing import RawFile
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.home import SourceHome
from data_pipeline.stages.results import Corpus, Files
from data_pipeline.store.fingerprint import fingerprint, is_fingerprint
from data_pipeline.store.place import Place

NAMES_SHOWN = 3

Version = TypeVar("Version", bound=Published)


def encoded_name(corpus: str, encoding: str) -> str:
    return fingerprint(VERSIONS["tokenize"], corpus, encoding)


def is_whole(root: Place, dataset: Published) -> bool:
    sizes = {path: stored.size for path, stored in dataset.files.items()}
    manifest = root / dataset.folder / DATASET_MANIFEST
    return bool(manifest.size()) and all((root / path).size() == size for path, size in sizes.items())


def why_stale(build: Build) -> list[str]:
    """Empty if the published dataset is what a run would publish now."""
    _ = build.raw_state, build.recipe  # Either may be a user's error, published or not.
    return why_not_current(build, build.published(), partial(_changes, build))


def why_not_current(home: SourceHome, dataset: Version | None, changes: Callable[[Version], list[str]]) -> list[str]:
    """For a source of either kind. `changes` compares its dataset with its files and settings."""
    if not dataset:
        return ["nothing is published yet"]
    if dataset.source != home.name:
        return [f"it was published as '{dataset.source}'"]
    damage = [] if is_whole(home.root, dataset) else ["files of the published dataset are missing or damaged"]
    return changes(dataset) + damage


def _changes(build: Build, dataset: Dataset) -> list[str]:
    last, reasons = build.last_read(), changed_settings(build, dataset)
    if not last:
        reasons.append("the record of its files is gone")
    elif last.raw_state != build.raw_state:
        if last.options == build.options and dataset.reading.get("limit") == build.source.limit:
            reasons += _changed_files(build, last)
        reasons = reasons or ["its files were last read with other settings, or changed beyond its limit"]
    elif not reasons and dataset.fingerprint != build.fingerprints(last.corpus).dataset:
        reasons.append("the files as last read are not published")
    if dataset.dropped.get("unreadable", 0) / dataset.read > build.source.max_unreadable:
        reasons.append("more of its records are unreadable than max_unreadable allows")
    return reasons


def changed_settings(build: Build, dataset: Dataset) -> list[str]:
    """Needs no raw file."""
    reading = {key: value for key, value in dataset.reading.items() if key != "commit"}
    return list(differences(reading | dataset.settings, build.source.stated() | build.recipe))


def notices(build: Build, corpus: Corpus | None = None) -> list[str]:
    """Where the dataset differs from what the user may expect of the source and the rules."""
    skipped, found = build.listing.skipped, []
    if skipped:
        shown = some([f"{name} ({why})" for name, why in skipped.items()])
        found.append(f"{counted(len(skipped), 'file')} not read: {shown}")
    stated = {"perplexity", "quantiles", "gaussian"} & set(build.sampling.model_dump(exclude_defaults=True))
    if stated and not build.settings.scoring:
        found.append(f"scoring is off, so these sampling rules do not apply: {', '.join(sorted(stated))}")
    if corpus and corpus.problems:
        found.append(f"{counted(corpus.faults['unreadable'], 'unreadable record')} set aside: {some(corpus.problems)}")
    if corpus and (count := corpus.faults.get("no_text_field")):
        found.append(f"{counted(count, 'record')} without the field '{build.source.text_field}' set aside")
    return found


def files_to_read(build: Build, last: Files | None) -> list[RawFile]:
    """Under a `limit`, the files that may have to be read."""
    read = {file.name: file for file in (last.files if last else [])}
    room, wanted = build.source.limit, []
    for file in build.listing.files:
        if room is not None and room <= 0:
            break
        if file.name not in read or read[file.name].key != build.file_key(file, room):
            wanted.append(file)
        if room and file.name in read:
            room -= sum(shard.rows for shard in read[file.name].shards)
    return wanted


def _changed_files(build: Build, last: Files) -> list[str]:
    before, now = {file.name for file in last.files}, {file.name for file in build.listing.files}
    unread = [file.name for file in files_to_read(build, last)]
    return file_changes(
        new=[name for name in unread if name not in before],
        changed=[name for name in unread if name in before],
        removed=sorted(before - now),
    )


def file_changes(**groups: list[str]) -> list[str]:
    return [f"{counted(len(names), f'{what} file')} ({some(names)})" for what, names in groups.items() if names]


def some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + (", ..." if len(names) > NAMES_SHOWN else "")


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now and key == "curation.near_duplicates.version":
        yield "this release has another way of finding curation.near_duplicates"
    elif before != now:
        shown = ["on" if isinstance(value, dict) else "unset" if value is None else value for value in (before, now)]
        yield f"{key} changed" if is_fingerprint(str(now)) else f"{key} changed from {shown[0]} to {shown[1]}"
