"""What the dataset of any kind of source has in common: its versions, and an account of every record."""

from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.published import DATA_ARGS, DATASET_MANIFEST, PER_SPLIT_DATA_ARGS, StoredFile
from data_pipeline.progress import counted, some
from data_pipeline.stages.context import Context
from data_pipeline.stages.provenance import load_provenance, plain
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.step import Step, Summary
from data_pipeline.store.fingerprint import fingerprints_in
from data_pipeline.store.manifests import save_manifest
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups

# So many files may be removed without further ado, unless they held more than this share of the records.
A_FEW_FILES = 3
MOST_IN_A_FEW_FILES = 0.8
CHOOSE_FILES = ("path", "dataset", "name", "split", "revision", "exclude")
"""The settings by which a user asks for other files."""


class SourceDataset(Publication[Summary]):
    """Each version is a folder in `<source>/datasets/`. Its manifest there is written last, and vouches for it."""

    name = "dataset"

    def report_section(self, dataset: Any) -> Any:
        """What `render_report` takes for this source."""
        raise NotImplementedError

    def files(self, dataset: Any) -> Mapping[str, StoredFile]:
        return dataset.files

    def is_whole(self, dataset: Any) -> bool:
        return bool(self._manifest(dataset).size()) and super().is_whole(dataset)

    def seal(self, dataset: Any) -> Summary:
        """Checks a version that was just written, and gives it its manifest."""
        if faults := self.failed_checks(dataset):
            raise UserError(f"The dataset was not published: {faults[0]}")
        return save_manifest(self._manifest(dataset), dataset, durable=True)

    def withdraw(self, dataset: Any) -> None:
        self._manifest(dataset).remove()

    def is_missed(self) -> bool:
        return True

    def remedy(self, dataset: Any) -> str:
        return f"Delete {self.context.root / dataset.folder} and run again to rebuild it."

    def old_versions(self) -> dict[str, list[Place]]:
        """All but the published one, and one that the blend still names."""
        dataset: Any = self.published()
        if not dataset:
            if (self.context.home / "datasets").names():
                raise UserError(f"{self.pointer} is missing or damaged. Run the pipeline before cleaning.")
            return {}
        if changes := self.changed_settings():  # The version that the settings ask for would count as old.
            raise UserError(f"What is published is not what the settings ask for ({changes[0]}). Run before cleaning.")
        blended = (fingerprints_in((self.context.root / name).read()) for name in (DATA_ARGS, PER_SPLIT_DATA_ARGS))
        return {"old datasets": all_but(self.context.home / "datasets", {dataset.fingerprint}.union(*blended))}

    def _manifest(self, dataset: Any) -> Place:
        return self.context.root / dataset.folder / DATASET_MANIFEST


def place_as_set(context: Context, path: str) -> str:
    """A path for a key: relative to the settings file if it lies beneath that, so that a project can be moved."""
    return path.removeprefix(f"{context.settings.folder}/")


def refuse_vanished_files(step: Step, published: Any, records: int, listing: Any, allowed: float) -> None:
    """An unmounted disk or a dangling link must not pass for the user's wish to train on less.

    `step` has read `records` from the files in `listing`. Files that were renamed or packed anew lose no records.
    """
    context, listed = step.context, {file.name for file in listing.files}
    made = load_provenance(context.home).get(SourceDataset.name)
    then = made.steps[step.name].settings if made and step.name in made.steps else None
    now = plain(step.key(), defaults=True)
    if then and any(then.get(setting) != now.get(setting) for setting in CHOOSE_FILES):
        return
    lost = 1 - records / published.read if published else 0
    if lost <= allowed:
        return
    before: Counter[str] = Counter()
    try:
        for group in read_groups(context.root / published.documents, ["file"]):
            before.update(dict(entry.values() for entry in group["file"].value_counts().to_pylist()))
    except DamagedFile:
        before["those of a dataset that is now damaged"] = published.read
    gone = [name for name in before if name not in listed]
    lost = min(lost, sum(before[name] for name in gone) / published.read)
    is_broken = any(part in listing.skipped for name in gone for part in (name, *map(str, PurePosixPath(name).parents)))
    if lost > allowed and (len(gone) > A_FEW_FILES or lost > MOST_IN_A_FEW_FILES or is_broken):
        raise UserError(
            f"{lost:.0%} of the {counted(published.read, 'record')} that '{context.name}' was published from are gone, "
            f"with {counted(len(gone), 'file')}: {some(gone)}. The published dataset is untouched. Bring them back, "
            f"or accept the loss with the override sources.{context.name}.max_missing=1."
        )


def file_changes(**groups: list[str]) -> list[str]:
    """Such as `2 new files (a, b)`, for each kind of change that some files had."""
    return [f"{counted(len(names), f'{what} file')} ({some(names)})" for what, names in groups.items() if names]
