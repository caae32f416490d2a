"""`verify` and `clean`."""

from contextlib import nullcontext
from pathlib import Path

from data_pipeline.cli.terminal import complain, say, showing_progress
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import open_index
from data_pipeline.progress import byte_size, counted
from data_pipeline.stages.blend import check_blend
from data_pipeline.stages.build import Build, look_at, open_build
from data_pipeline.stages.clean import unused
from data_pipeline.stages.verify import check_accounting, check_bytes, check_index
from data_pipeline.store.output import open_output


def verify_sources(config: Path, names: list[str] | None) -> bool:
    settings, sound = load_settings(config), True
    for name in chosen_sources(settings, names):
        build = look_at(settings, name)
        if not (dataset := build.published()):
            complain(f"{name}: {build.home / 'current.json'} is missing or damaged. `data-pipeline run` writes it.")
            sound = False
            continue
        with showing_progress():
            checks = (check(build.root, dataset) for check in (check_bytes, check_index, check_accounting))
            faults = next(filter(None, checks), [])
        if faults:
            complain(f"{name}: {'; '.join(faults)}. Delete {build.root / dataset.folder} and run again to rebuild it.")
            sound = False
        else:
            say(f"{name}: sound; {counted(dataset.kept, 'document')}, {counted(dataset.tokens, 'token')}")
    for fault in [] if names else check_blend(settings):
        complain(f"blend: {fault}. `data-pipeline run` publishes it anew.")
        sound = False
    return sound


def verify_prefix(prefix: str) -> bool:
    index = open_index(open_output(prefix.removesuffix(".bin").removesuffix(".idx")))
    documents, tokens = len(index.documents) - 1, index.bin_size // index.dtype.itemsize
    say(f"The index is sound and covers the .bin: {counted(documents, 'document')}, {tokens:,} {index.dtype} tokens.")
    say("Megatron's format has no checksum, so the ids themselves are not checked.")
    return True


def clean_sources(config: Path, names: list[str] | None, *, dry_run: bool, scores: bool) -> bool:
    settings, done = load_settings(config), True
    for name in chosen_sources(settings, names):
        try:
            with nullcontext(look_at(settings, name)) if dry_run else open_build(settings, name) as build:
                _clean(build, dry_run=dry_run, scores=scores)
        except UserError as error:
            complain(f"{name}: {error}")
            done = False
    return done


def _clean(build: Build, *, dry_run: bool, scores: bool) -> None:
    found = unused(build, scores=scores)
    for kind, places in found.items():
        size = sum(sum(place.files().values()) for place in places)
        for place in () if dry_run else places:
            place.remove()
        say(f"{build.name}: {'would remove' if dry_run else 'removed'} {kind}: {len(places):,}, {byte_size(size)}")
    if not found:
        say(f"{build.name}: nothing to remove")
