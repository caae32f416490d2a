"""A step whose result users read: a dataset, an export, the blend, Retro's index.

It has immutable versions and a pointer to the current one. Whether it is up to date is told from the pointer and
`steps.json` alone, so that needs no intermediate file, and `run`, `plan` and the sensor get one answer.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from data_pipeline.config.section import merged
from data_pipeline.errors import UserError
from data_pipeline.formats.published import StoredFile
from data_pipeline.stages.provenance import Provenance, StepState, differences, load_provenance, plain, save_provenance
from data_pipeline.stages.step import Step, Summary, with_needs
from data_pipeline.stages.verify import check_bytes
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.place import Place


class Waiting(Exception):
    """A step that spans all sources builds none of them. It waits until each is up to date."""

    def __init__(self, sources: dict[str, str]) -> None:
        super().__init__("waiting for " + "; ".join(f"{name} ({why})" for name, why in sources.items()))
        self.sources = sources


@dataclass(frozen=True)
class Check:
    """A quick check of a published version, which Dagster shows beside its asset."""

    description: str
    find_faults: Callable[[Place, Any], list[str]]
    """Takes the root of the publication and its summary, and returns what is wrong."""
    blocking: bool = True
    """A version that fails it is not published, or is withdrawn."""


class Publication(Step[Summary]):
    pointer_name = "current.json"
    absent = "nothing is published yet"
    """Why it is stale while there is no pointer."""
    checks: Mapping[str, Check] = {}

    def files(self, summary: Summary) -> Mapping[str, StoredFile]:
        """What the version consists of, relative to the root of the publication."""
        return {}

    def is_whole(self, summary: Summary) -> bool:
        """A quick look, at sizes alone."""
        return all((self.context.root / path).size() == file.size for path, file in self.files(summary).items())

    def verify(self, summary: Summary) -> list[str]:
        """Reads every byte. Returns the faults."""
        return check_bytes(self.context, self.files(summary)) or self.failed_checks(summary)

    def is_missed(self) -> bool:
        """Whether `verify` counts it as a fault that there is no pointer."""
        return False

    def remedy(self, summary: Summary) -> str:
        """What to do about the faults that `verify` found."""
        return "Delete that file and run again to rebuild it."

    def withdraw(self, summary: Summary) -> None:
        """Makes a version that failed a check less than whole, so that nothing takes it and a run rebuilds it."""

    def objections(self, summary: Summary) -> list[str]:
        """Why a version will not do, although it was made as the settings ask."""
        return []

    def old_versions(self) -> dict[str, list[Place]]:
        """What `clean` may remove, by kind. Raises if that cannot be told safely."""
        return {}

    def shown(self, summary: Summary) -> tuple[str, Place] | None:
        """What `run` calls it at the end, and where it is."""
        return None

    @property
    def pointer(self) -> Place:
        return self.context.home / self.pointer_name

    def published(self) -> Summary | None:
        return load_manifest(self.pointer, self.summary_type)

    def failed_checks(self, summary: Summary) -> list[str]:
        blocking = (check for check in self.checks.values() if check.blocking)
        return [fault for check in blocking for fault in check.find_faults(self.context.root, summary)]

    @cached_property
    def lineage(self) -> list[Step]:
        """This step and the steps that it is made from, back to the raw files or to other publications."""
        return with_needs([self], lambda need: not isinstance(need, Publication))

    @cached_property
    def upstream(self) -> list["Publication"]:
        """The other publications that this one is made from."""
        return [need for step in self.lineage for need in step.needs if isinstance(need, Publication)]

    def settings_used(self) -> dict[str, Any]:
        """The keys of its own source's steps, as one tree."""
        used: dict[str, Any] = {}
        for step in self.lineage:
            used = merged(used, plain(step.key(), defaults=True)) if step.context is self.context else used
        return used

    def why(self) -> list[str]:
        """Empty if what is published is what a run would publish now."""
        return self._why() if self.context.output.staging else self._why_when_first_asked

    def changed_settings(self) -> list[str]:
        """The part of `why` that needs no raw file."""
        made = load_provenance(self.context.home).get(self.name)
        states = {step.label: _state(step, None) for step in self.lineage}
        return self._changes(made, states, False) if made else ["it was published by an earlier release"]

    def changed_steps(self) -> list[Step]:
        """The steps of its lineage whose settings are not the ones that it was last published with."""
        made = load_provenance(self.context.home).get(self.name)
        keys = {label: state.key for label, state in made.steps.items()} if made else {}
        return [step for step in self.lineage if keys.get(step.label) != _state(step, None).key]

    def waiting_for(self) -> dict[str, str]:
        """Why each other owner is behind whose publications it needs."""
        waiting: dict[str, str] = {}
        for need in self.upstream:
            waiting |= need.waiting_for()
            if need.context is not self.context and need.context.name not in waiting:
                try:
                    reasons = [] if need.waiting_for() else need.why()
                except UserError as error:
                    reasons = [str(error)]
                waiting |= {need.context.name: ", ".join(reasons)} if reasons else {}
        return waiting

    def ensure(self) -> Summary:
        if self.name not in self.context.results:
            if waiting := self.waiting_for():
                raise Waiting(waiting)
            if summary := self.stored():
                self.context.results[self.name] = "", summary
        return super().ensure()

    def stored(self) -> Summary | None:
        return None if self.why() else self.published()

    def forget(self) -> tuple[str, Any]:
        self.__dict__.pop("_why_when_first_asked", None)
        return super().forget()

    def is_usable(self, summary: Summary) -> bool:
        """An older version may have lain unchecked for long."""
        is_current = (current := self.published()) and _name_of(current) == _name_of(summary)
        return self.is_whole(summary) and bool(is_current or not self.verify(summary))

    def current_if_named(self, version: str) -> Summary | None:
        """For a step that can name a version before making it: the published one, if it is that and whole."""
        current = self.published()
        return current if current and _name_of(current) == version and self.is_whole(current) else None

    def accept(self, name: str, summary: Summary) -> Summary:
        states = self._states()
        for step in self.lineage:
            result = name if step is self else step.context.results[step.name][0]
            states[step.label] = replace(states[step.label], result=result)
        self.pointer.update(encode_manifest(summary))
        made = Provenance(_name_of(summary), self.context.name in self.context.settings.trials, states)
        save_provenance(self.context.home, self.name, made)
        return summary

    @cached_property
    def _why_when_first_asked(self) -> list[str]:
        return self._why()

    def _why(self) -> list[str]:
        if waiting := self.waiting_for():
            return [str(Waiting(waiting))]
        if reasons := [reason for need in self.upstream if need.context is self.context for reason in need.why()]:
            return reasons
        states = self._states()  # A wrong path or name is an error, whether or not anything is published.
        if not (summary := self.published()):
            return [self.absent]
        made = load_provenance(self.context.home).get(self.name)
        if not made or made.fingerprint != _name_of(summary):
            return ["it was published by an earlier release, or by a run that was cut short"]
        reasons = self._changes(made, states, True)
        if made.trial != (self.context.name in self.context.settings.trials):
            reasons = reasons or ["it was published as a trial" if made.trial else "it is to be published as a trial"]
        damage = [] if self.is_whole(summary) else [f"files of the published {self.name} are missing or damaged"]
        return reasons + damage + self.objections(summary)

    def _states(self) -> dict[str, StepState]:
        """The state of each step of its lineage, and the version of each publication that it needs."""
        versions = {
            f"{need.context.name}'s {need.name}": StepState(
                1, "", {}, (summary := need.published()) and _name_of(summary)
            )
            for need in self.upstream
        }
        return {step.label: _state(step, step.inputs()) for step in self.lineage} | versions

    def _changes(self, made: Provenance, states: dict[str, StepState], with_inputs: bool) -> list[str]:
        steps = {step.label: step for step in self.lineage}
        reasons, vague = [], []
        for label in made.steps | states:
            before, now = (by_label.get(label, _ABSENT) for by_label in (made.steps, states))
            source = label[: label.find(": ") + 2] if ": " in label else ""
            if before.key != now.key:
                reasons += [source + change for change in differences(before.settings, now.settings)]
            if not with_inputs:
                continue
            if _ABSENT in (before, now):
                vague.append(f"the step '{label}' was {'added' if before is _ABSENT else 'removed'}")
            elif before.version != now.version:
                reasons.append(f"this release has changed the step '{label}'")
            elif (before.key, before.inputs) != (now.key, now.inputs):
                explained = steps[label].explain_inputs(before) if label in steps and before.key == now.key else []
                reasons += [source + change for change in explained]
                vague.append(f"{label} changed")
        return list(dict.fromkeys(reasons or vague))


_ABSENT = StepState(0, "", {}, None)


def _state(step: Step, inputs: str | None) -> StepState:
    key = step.key()
    return StepState(step.version, fingerprint(plain(key, defaults=False)), plain(key, defaults=True), inputs)


def _name_of(summary: Any) -> str:
    return summary.fingerprint
