"""Finds what an output no longer needs. Only what is named by a fingerprint, in the pipeline's folders, counts."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.stages.build import look_at
from data_pipeline.stages.context import VARIANTS, WORK, Context
from data_pipeline.stages.provenance import PROVENANCE
from data_pipeline.stages.publication import USES, Publication
from data_pipeline.stages.status import why_stale
from data_pipeline.store.fingerprint import fingerprints_in, is_fingerprint
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place

SCORES = "scores"


def old_versions(context: Context) -> dict[str, list[Place]]:
    """The old versions of a source's publications, or of Retro's, by kind."""
    old: dict[str, list[Place]] = {}
    for step in context.steps:
        for kind, places in step.old_versions().items() if isinstance(step, Publication) else ():
            old[kind] = old.get(kind, []) + places
    return old


def unfinished_sources(settings: Pipeline) -> list[str]:
    """While there are any, files that nothing names may be the work of a run that is yet to be resumed."""

    def is_unfinished(source: Context) -> bool:
        has_begun = bool(source.home.names() or (source.work / "receipts" / source.name).files())
        try:
            return has_begun and bool(why_stale(source))
        except UserError:  # Its raw files are out of reach.
            return True

    return [name for name in settings.source_names if is_unfinished(look_at(settings, name))]


def unused_work(output: Place, *, scores: bool) -> dict[str, list[Place]]:
    """The shared files that no publication was made from, whether or not the settings still have its source.

    With `scores`, also the scores of other models, windows and precisions, which are dear to redo.
    """
    roots = [output, *(output / VARIANTS / name for name in (output / VARIANTS).names())]
    homes = [root / name for root in roots for name in root.names() if name != WORK and (root / name).is_folder()]
    used = set[str]().union(*map(_names_used, homes))
    unused = []
    for area in (output / WORK / name for name in (output / WORK).names() if name != SCORES):
        unused += all_but(area, used)
        for name in area.names():
            if is_fingerprint(name) and name in used:
                unused += all_but(area / name, used)
    return {"intermediate files": unused, "other scores": all_but(output / WORK / SCORES, used) if scores else []}


def _names_used(home: Place) -> set[str]:
    """What its publications were made from. A source that has not run since an upgrade has only its pointers."""
    pointers = [home / name for name in home.names() if name.endswith(".json") and name != PROVENANCE]
    return set[str]().union(*(fingerprints_in(file.read()) for file in (*pointers, *(home / USES).files())))
