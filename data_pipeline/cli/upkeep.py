"""`verify` and `clean`."""

from contextlib import nullcontext
from pathlib import Path

from data_pipeline.cli.terminal import complain, say, showing_progress
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import open_index
from data_pipeline.progress import byte_size, counted, some
from data_pipeline.stages.build import look_at, open_build
from data_pipeline.stages.clean import old_versions, unfinished_sources, unused_work
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.status import publications
from data_pipeline.stages.steps import owners
from data_pipeline.stages.upgrade import is_behind
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place

SHARED = "shared work"


def verify_sources(config: Path, names: list[str] | None) -> bool:
    settings, sound = load_settings(config), True
    for name in chosen_sources(settings, names) if names else owners(settings):
        with showing_progress():
            faults = list(filter(None, map(_fault_of, publications(context := look_at(settings, name)))))
        for fault in faults:
            complain(f"{name.lstrip('_')}: {fault}")
        if name in settings.source_names and not faults:
            dataset = context.published()
            tokens = f", {counted(dataset.tokens, 'token')}" if dataset.tokens else ""
            say(f"{name}: sound; {counted(dataset.kept, 'document')}{tokens}")
        sound &= not faults
    return sound


def _fault_of(step: Publication) -> str | None:
    if not (summary := step.published()):
        return f"{step.pointer} is missing or damaged. `data-pipeline run` writes it." if step.is_missed() else None
    return f"{'; '.join(faults)}. {step.remedy(summary)}" if (faults := step.verify(summary)) else None


def verify_prefix(prefix: str) -> bool:
    index = open_index(open_output(prefix.removesuffix(".bin").removesuffix(".idx")))
    documents, tokens = len(index.documents) - 1, index.tokens
    say(f"The index is sound and covers the .bin: {counted(documents, 'document')}, {tokens:,} {index.dtype} tokens.")
    say("Megatron's format has no checksum, so the ids themselves are not checked.")
    return True


def clean_sources(config: Path, names: list[str] | None, *, dry_run: bool, scores: bool) -> bool:
    settings, done = load_settings(config), True
    if is_behind(output := open_output(settings.output)):
        raise UserError(f"{output} was written by an earlier release. Run before cleaning.")
    if not output.names():
        say("Nothing to remove.")
        return True
    for name in [*(chosen_sources(settings, names) if names else owners(settings)), SHARED]:
        try:
            is_clean = not _clean(settings, name, dry_run=dry_run, scores=scores)
        except UserError as error:
            complain(f"{name.lstrip('_')}: {error}")
            done = is_clean = False
        if is_clean and name in (*settings.source_names, SHARED):
            say(f"{name}: nothing to remove")
    return done


def _clean(settings: Pipeline, name: str, *, dry_run: bool, scores: bool) -> bool:
    """Returns whether it had anything to say."""
    if name != SHARED:
        with nullcontext(look_at(settings, name)) if dry_run else open_build(settings, name) as context:
            return _remove(name.lstrip("_"), old_versions(context), dry_run=dry_run)
    if unfinished := unfinished_sources(settings):
        say(f"{SHARED}: all of it is kept while these sources are not up to date: {some(unfinished)}")
        return True
    opened = nullcontext(open_output(settings.output)) if dry_run else claim(settings.output, "_clean", alone=True)
    with opened as output:
        return _remove(SHARED, unused_work(output, scores=scores), dry_run=dry_run)


def _remove(name: str, unused: dict[str, list[Place]], *, dry_run: bool) -> bool:
    """Returns whether there was anything."""
    for kind, places in unused.items():
        if places:
            size = sum(sum(place.files().values()) for place in places)
            for place in () if dry_run else places:
                place.remove()
            say(f"{name}: {'would remove' if dry_run else 'removed'} {kind}: {len(places):,}, {byte_size(size)}")
    return any(unused.values())
