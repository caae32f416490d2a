"""Finds what a source no longer needs. Only files in folders that the pipeline itself fills are ever named."""

from collections.abc import Callable

from data_pipeline.config.exports import Exports
from data_pipeline.config.sampling import FIELD
from data_pipeline.errors import UserError
from data_pipeline.formats.published import Dataset
from data_pipeline.stages.blend import DATA_ARGS, PER_SPLIT_DATA_ARGS
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.signals import unused_signals
from data_pipeline.stages.exports.published import Export, export_name, pointer_of, wanted_exports
from data_pipeline.stages.home import SourceHome
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.results import Encoded, Files
from data_pipeline.stages.status import changed_settings, differences, encoded_name, why_stale
from data_pipeline.stages.text.fields import field_folder
from data_pipeline.stages.text.reference_model import scores_folder
from data_pipeline.stages.tokenizers import model_tokenizer, training_tokenizer
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place


def unused(build: Build, *, scores: bool = False) -> dict[str, list[Place]]:
    """Files and folders by kind. With `scores`, also the scores of other models and windows, which are dear to redo."""
    dataset, last = build.published(), build.last_read()
    if not dataset:
        _refuse_unpublished_versions(build)
        return {}
    _refuse_changes(changed_settings(build, dataset))
    # The blend may still name an older version.
    blend = b"".join((build.root / name).read() or b"" for name in (DATA_ARGS, PER_SPLIT_DATA_ARGS)).decode(
        errors="replace"
    )
    versions = all_but(build.home / "datasets", {dataset.fingerprint})
    found = {"old datasets": [version for version in versions if f"/datasets/{version.name}/" not in blend]}
    found["old exports"] = [old for kind in Exports.model_fields for old in _old_exports(build, kind, dataset)]
    if last and _is_up_to_date(lambda: why_stale(build)):
        found["intermediate files"] = _intermediate(build, last)
        if scores:
            used = {scores_folder(build, model_tokenizer(build).spec).name} if build.model else set()
            found["other scores"] = all_but(build.work / "scores", used)
    return {kind: places for kind, places in found.items() if places}


def unused_media(build: MediaBuild) -> dict[str, list[Place]]:
    dataset, plan = build.published(), build.last_read()
    if not dataset:
        _refuse_unpublished_versions(build)
        return {}
    _refuse_changes(list(differences(dataset.settings, build.recipe)))
    found = {"old datasets": all_but(build.home / "datasets", {dataset.fingerprint})}
    if plan and _is_up_to_date(build.why_stale):
        parts = {part.key for part in plan.parts}
        shards = {path.rpartition("/")[2].partition(".")[0] for path in dataset.files}
        used = {"records": parts, "fates": parts, "shards": shards, "totals": {plan.fingerprint}}
        used |= {"lengths": {build.lengths.name}, f"lengths/{build.lengths.name}": shards}
        found["intermediate files"] = [file for name in used for file in all_but(build.work / name, used[name])]
    return {kind: places for kind, places in found.items() if places}


def _refuse_unpublished_versions(build: SourceHome) -> None:
    if (build.home / "datasets").names():
        raise UserError(f"{build.home / 'current.json'} is missing or damaged. Run the pipeline before cleaning.")


def _refuse_changes(changed: list[str]) -> None:
    if changed:
        raise UserError(f"What is published is not what the settings ask for ({changed[0]}). Run before cleaning.")


def _old_exports(build: Build, kind: str, dataset: Dataset) -> list[Place]:
    """All but the copy of the published dataset, and one that is yet to be finished."""
    pointer, used = pointer_of(build, kind), set()
    export = load_manifest(pointer, Export)
    if kind in wanted_exports(build):
        used = {export_name(build, kind, dataset)}
    elif export and export.dataset == dataset.fingerprint:  # A run with overrides made it.
        used = {export.fingerprint}
    stale = [pointer] if export and export.fingerprint not in used else []
    return stale + all_but(build.home / "exports" / kind, used)


def _is_up_to_date(reasons: Callable[[], list[str]]) -> bool:
    """If not, files that nothing refers to may be the work of a run that is yet to be resumed."""
    try:
        return not reasons()
    except UserError:  # The raw files are gone.
        return False


def _intermediate(build: Build, files: Files) -> list[Place]:
    tokenizers = [training_tokenizer(build), *([model_tokenizer(build)] if build.model else [])]
    encodings = {encoded_name(files.corpus, tokenizer.spec.encoding) for tokenizer in tokenizers}
    summaries = [load_manifest(build.result(f"{name}.json"), Encoded) for name in encodings]
    folders = {summary.folder for summary in summaries if summary}
    shards = {placed.shard.id for placed in files.shards()}
    prints = build.fingerprints(files.corpus)
    fields = {field_folder(build, name.removeprefix(FIELD)).name for name in build.sampling.bounded}
    return [
        *unused_signals(build, files),
        *all_but(build.work / "fields", fields),
        *(file for folder in fields for file in all_but(build.work / "fields" / folder, shards)),
        *all_but(
            build.work / "results", {files.corpus, prints.curation or "", prints.scores, prints.selection, *encodings}
        ),
        *all_but(build.work / "text", shards),
        *all_but(build.work / "tokens", folders),
        *(file for folder in folders for file in all_but(build.work / "tokens" / folder, shards)),
    ]
