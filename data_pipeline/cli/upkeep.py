"""`verify` and `clean`."""

from contextlib import nullcontext
from pathlib import Path

from data_pipeline.cli.terminal import complain, say, showing_progress
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import open_index
from data_pipeline.progress import byte_size, counted
from data_pipeline.retro.published import RETRO
from data_pipeline.stages.blend import check_blend
from data_pipeline.stages.build import Build
from data_pipeline.stages.clean import unused, unused_media
from data_pipeline.stages.exports.published import Export, pointer_of, wanted_exports
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.retro.status import unused_chunks, unused_retro
from data_pipeline.stages.retro.verify import check_retro
from data_pipeline.stages.sources import source_build
from data_pipeline.stages.verify import check_accounting, check_bytes, check_index
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place


def verify_sources(config: Path, names: list[str] | None) -> bool:
    settings, sound = load_settings(config), True
    for name in chosen_sources(settings, names):
        build = source_build(settings, name)
        if not (dataset := build.published()):
            complain(f"{name}: {build.home / 'current.json'} is missing or damaged. `data-pipeline run` writes it.")
            sound = False
            continue
        with showing_progress():
            faults = {dataset.folder: build.faults()} if isinstance(build, MediaBuild) else _faults(build)
        for folder, found in faults.items():
            if found:
                complain(f"{name}: {'; '.join(found)}. Delete {build.root / folder} and run again to rebuild it.")
                sound = False
        if not any(faults.values()):
            tokens = f", {counted(dataset.tokens, 'token')}" if dataset.tokens else ""
            say(f"{name}: sound; {counted(dataset.kept, 'document')}{tokens}")
    for fault in [] if names else check_blend(settings):
        complain(f"blend: {fault}. `data-pipeline run` publishes it anew.")
        sound = False
    for fault in check_retro(settings) if settings.retro and not names else []:
        complain(f"retro: {fault}. Delete that file and run again to rebuild it.")
        sound = False
    return sound


def _faults(build: Build) -> dict[str, list[str]]:
    """By folder, for the dataset and its exports."""
    dataset = build.published()
    assert dataset
    checks = (check(build.root, dataset) for check in (check_bytes, check_index, check_accounting))
    exports = filter(None, (load_manifest(pointer_of(build, kind), Export) for kind in wanted_exports(build)))
    return {dataset.folder: next(filter(None, checks), [])} | {
        own.folder: check_bytes(build.root, own) for own in exports
    }


def verify_prefix(prefix: str) -> bool:
    index = open_index(open_output(prefix.removesuffix(".bin").removesuffix(".idx")))
    documents, tokens = len(index.documents) - 1, index.tokens
    say(f"The index is sound and covers the .bin: {counted(documents, 'document')}, {tokens:,} {index.dtype} tokens.")
    say("Megatron's format has no checksum, so the ids themselves are not checked.")
    return True


def clean_sources(config: Path, names: list[str] | None, *, dry_run: bool, scores: bool) -> bool:
    settings, done = load_settings(config), True
    for name in [*chosen_sources(settings, names), *([RETRO] if settings.retro and not names else [])]:
        try:
            with nullcontext(open_output(settings.output)) if dry_run else claim(settings.output, name) as root:
                _remove(name.lstrip("_"), _unused(settings, name, root, scores), dry_run=dry_run)
        except UserError as error:
            complain(f"{name}: {error}")
            done = False
    return done


def _unused(settings: Pipeline, name: str, root: Place, scores: bool) -> dict[str, list[Place]]:
    if name == RETRO:
        return {"old indexes and neighbours": unused_retro(settings, root)}
    if isinstance(build := source_build(settings, name, root), MediaBuild):
        return unused_media(build)
    return unused(build, scores=scores) | {"old chunks": unused_chunks(build)}


def _remove(name: str, found: dict[str, list[Place]], *, dry_run: bool) -> None:
    for kind, places in found.items():
        if places:
            size = sum(sum(place.files().values()) for place in places)
            for place in () if dry_run else places:
                place.remove()
            say(f"{name}: {'would remove' if dry_run else 'removed'} {kind}: {len(places):,}, {byte_size(size)}")
    if not any(found.values()):
        say(f"{name}: nothing to remove")
