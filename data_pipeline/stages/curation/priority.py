"""The signatures of the documents that a priority source keeps.

Its finished results never change, so they are read without its lock. What is lacking is made under that lock, for which
this run waits. Priorities form no cycle, and a run holds a further lock only while it makes that source, so no two runs
can wait for each other.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from data_pipeline.errors import DamagedFile
from data_pipeline.selection.reasons import Reason
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import curated_name, curation_inputs, other_source
from data_pipeline.stages.curation.signals import missing_signals, signal_folders, store_signals
from data_pipeline.stages.repair import discard_damaged
from data_pipeline.stages.results import Files
from data_pipeline.stages.text.ingest import marks_of
from data_pipeline.store.output import claim
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Priority:
    build: Build
    files: Files
    signatures: Place
    curated: str | None
    """The name of its verdicts, if it has curation of its own."""

    def kept(self) -> Iterator[np.ndarray]:
        """For each record, a row group at a time."""
        faults = _are_zero(marks_of(self.build, self.files.corpus), "fault")
        if not self.curated:
            return faults
        return map(np.logical_and, faults, _are_zero(self.build.result(f"{self.curated}.parquet"), "reason"))


def priority_source(build: Build, name: str) -> Priority:
    if found := _finished(other_source(build, name)):
        return found
    from data_pipeline.stages import chain  # It imports this module.

    log.info("%s: first reading and curating %s, which has priority", build.name, name)
    with claim(build.settings.output, name, wait=True) as root:
        other = Build(build.settings, name, root)
        chain.ingest(other)
        chain.curate(other)
        if files := other.last_read():
            store_signals(other, files, {"minhash": signal_folders(other)["minhash"]})
        if not (found := _finished(other)):
            raise DamagedFile(f"{other.work} lacks results that were just made")
        return found


def repair(priority: Priority) -> None:
    """Its own runs, which find it up to date, would never notice the damage."""
    settings, name = priority.build.settings, priority.build.name
    with claim(settings.output, name, wait=True) as root:
        discard_damaged(Build(settings, name, root))


def _finished(other: Build) -> Priority | None:
    if not (files := other.last_read()) or files.raw_state != other.raw_state:
        return None
    signatures, inputs = signal_folders(other)["minhash"], curation_inputs(other)
    curated = curated_name(files.corpus, inputs) if inputs else None
    if not other.result(f"{curated or files.corpus}.json").size() or missing_signals(files, {"minhash": signatures}):
        return None
    return Priority(other, files, signatures, curated)


def _are_zero(table: Place, column: str) -> Iterator[np.ndarray]:
    return (group[column].to_numpy() == Reason.KEPT for group in read_groups(table, [column]))
