"""A step whose result users read: a dataset, an export, the blend, Retro's index.

It has immutable versions and a pointer to the current one. Whether it is up to date is told from the pointer and
`steps.json` alone, so that needs no intermediate file, and `run`, `plan` and the sensor get one answer.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from data_pipeline.config.section import merged
from data_pipeline.errors import UserError
from data_pipeline.formats.published import StoredFile
from data_pipeline.stages.provenance import Provenance, StepState, differences, load_provenance, plain, save_provenance
from data_pipeline.stages.step import Step, Summary, with_needs
from data_pipeline.stages.verify import check_bytes
from data_pipeline.store.fingerprint import fingerprint, fingerprints_in
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.place import Place

USES = "uses"
"""A folder beside the pointers, with a list for each publication of the files of work that it was made from."""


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

    def settings_used(self, *, defaults: bool = True) -> dict[str, Any]:
        """The keys of its own source's steps, as one tree."""
        used: dict[str, Any] = {}
        for step in self.lineage:
            used = merged(used, plain(step.key(), defaults=defaults)) if step.context is self.context else used
        return used

    def why(self) -> list[str]:
        """Empty if what is published is what a run would publish now."""
        return self._why() if self.context.output.staging else self._why_when_first_asked

    def changed_settings(self) -> list[str]:
        """The part of `why` that needs no raw file."""
        made = load_provenance(self.context.home).get(self.name)
        states = {step.label: _state(step, None) for step in self.lineage}
        return _changed_settings(made.steps, states) if made else ["it was published by an earlier release"]

    def changed_steps(self, among: Container[Step]) -> list[Step]:
        """Those of these steps of its lineage whose settings are not the ones that it was last published with."""
        made = load_provenance(self.context.home).get(self.name)
        keys = {label: state.key for label, state in made.steps.items()} if made else {}
        return [step for step in self.lineage if step in among and keys.get(step.label) != _state(step, None).key]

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
            if summary := self.stored():  # No result of work is needed, and so it has no name.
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
        results = [(name, summary) if step is self else step.context.results[step.name] for step in self.lineage]
        uses = fingerprints_in(msgspec.json.encode([results, [state.inputs for state in states.values()]]))
        (self.context.home / USES / f"{self.name}.txt").update("\n".join(sorted(uses)).encode())
        self.pointer.update(encode_manifest(summary))
        made = Provenance(_name_of(summary), bool(self.context.settings.trials), states)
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
        reasons = self._changes(made.steps, states)
        if made.trial != bool(self.context.settings.trials):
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

    def _changes(self, then: dict[str, StepState], now: dict[str, StepState]) -> list[str]:
        """In the user's terms where there are any, and else by the names of the steps."""
        reasons = _changed_settings(then, now)
        for step in (step for step in self.lineage if step.label in then):
            before, state = then[step.label], now[step.label]
            if before.version != state.version:
                reasons.append(f"this release has changed the step '{step.label}'")
            elif before.key == state.key and before.inputs != state.inputs:
                reasons += [_source_in(step.label) + change for change in step.explain_inputs(before)]
        others = [
            f"the step '{label}' was {'added' if label in now else 'removed'}"
            for label in sorted(then.keys() ^ now.keys())
        ]
        others += [f"{label} changed" for label, state in now.items() if then.get(label, state).work != state.work]
        return list(dict.fromkeys(reasons or others))


def _changed_settings(then: dict[str, StepState], now: dict[str, StepState]) -> list[str]:
    absent, reasons = StepState(0, "", {}, None), []
    for label in then | now:
        before, state, source = then.get(label, absent), now.get(label, absent), _source_in(label)
        if source and not all(any(other.startswith(source) for other in side) for side in (then, now)):
            reasons.append(
                f"{source}it is {'now' if label in now else 'no longer'} held out, has priority, or is to be resembled"
            )
        elif before.key != state.key:
            reasons += [source + change for change in differences(before.settings, state.settings)]
    return list(dict.fromkeys(reasons))


def _source_in(label: str) -> str:
    """Such as `wiki: ` for a step of another source, and nothing for an own one."""
    return label[: label.find(": ") + 2] if ": " in label else ""


def _state(step: Step, inputs: str | None) -> StepState:
    key = step.key()
    return StepState(step.version, fingerprint(plain(key, defaults=False)), plain(key, defaults=True), inputs)


def _name_of(summary: Any) -> str:
    return summary.fingerprint
