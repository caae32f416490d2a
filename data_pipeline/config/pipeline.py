"""The whole of `pipeline.yaml`.

Every setting goes into the fingerprint of the results that depend on it. Only `output`, `execution`, `schedule` and a
source's `max_unreadable` and `max_missing` change no result.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, field_validator, model_validator

from data_pipeline.config.blend import Blending
from data_pipeline.config.curation import Curation, check_priorities
from data_pipeline.config.execution import Execution
from data_pipeline.config.exports import Exports
from data_pipeline.config.models import Scoring, Tokenizer
from data_pipeline.config.multimodal import MediaSource
from data_pipeline.config.retro import Retro
from data_pipeline.config.sampling import Sampling
from data_pipeline.config.section import Location, NullIsEmpty, Section
from data_pipeline.config.signal_checks import check_signals, left_out_for
from data_pipeline.config.signals import Signal, SignalName, inputs_first, rounds_of, signal_in
from data_pipeline.config.source import Source
from data_pipeline.errors import cause_of

RESERVED_NAMES = ("blend", "report.html")


def _null_lifts_rules(given: Any) -> Any:
    return Sampling().without_rules() if given is None else given


class Pipeline(Section):
    output: Location = "out"
    """The folder or URL that everything is written under."""
    tokenizer: Tokenizer
    scoring: Scoring | None = Scoring()
    """`null` turns scoring off, and with it every rule on perplexity."""
    sampling: Annotated[Sampling, BeforeValidator(_null_lifts_rules)] = Sampling()
    signals: Annotated[dict[SignalName, Signal | None], NullIsEmpty] = Field(default_factory=dict)
    curation: Annotated[Curation, NullIsEmpty] = Curation()
    blend: Annotated[Blending, NullIsEmpty] = Blending()
    exports: Annotated[Exports, NullIsEmpty] = Exports()
    retro: Retro | None = None
    execution: Annotated[Execution, NullIsEmpty] = Execution()
    schedule: str | None = None
    """A cron expression, in UTC: at these times, build the sources that are out of date."""
    sources: dict[str, Source]
    """The sources of text."""
    multimodal_sources: dict[str, MediaSource] = Field(default_factory=dict)
    """Users write these under `sources` too, with `kind: multimodal`."""
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _trials: frozenset[str] = PrivateAttr(default=frozenset())

    @model_validator(mode="before")
    @classmethod
    def _part_the_kinds(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(sources := given.get("sources"), dict)):
            return given
        media = {
            name: source
            for name, source in sources.items()
            if isinstance(source, dict) and source.get("kind") == "multimodal"
        }
        text = {name: source for name, source in sources.items() if name not in media and source is not None}
        if not media:
            return given | {"sources": text}
        return (
            ({} if text else {"tokenizer": {"name": "unused"}}) | given | {"sources": text, "multimodal_sources": media}
        )

    @model_validator(mode="after")
    def _have_usable_names(self) -> Self:
        if not self.source_names:
            raise ValueError("sources: give at least one source")
        taken = dict.fromkeys(RESERVED_NAMES, "the output folder uses that name itself")
        for name in self.source_names:
            if not re.fullmatch(r"[^\W_]([\w-]|\.(?=\w)){0,99}", name):
                raise ValueError(f"'{name}' cannot name a source: use letters and digits, with - _ or . between them")
            if name.lower() in taken:
                raise ValueError(f"'{name}' cannot name a source: {taken[name.lower()]}")
            taken[name.lower()] = f"it differs from '{name}' only in letter case"
        return self

    @field_validator("sources")
    @classmethod
    def _leave_a_share(cls, sources: dict[str, Source]) -> dict[str, Source]:
        for split in {source.use_for for source in sources.values()}:
            weights = {name: source.weight for name, source in sources.items() if source.use_for == split}
            unweighted = [name for name, weight in weights.items() if weight is None]
            total = sum(weight or 0 for weight in weights.values())
            if unweighted and total > 1 - 1e-9:
                raise ValueError(
                    f"the weights add up to {total:g}, which leaves no share for {', '.join(unweighted)}; "
                    "give every source a weight, or keep the sum below 1"
                )
        if sources and all(source.use_for != "train" for source in sources.values()):
            raise ValueError("every source is held out by `use_for`, which leaves none for training")
        return sources

    @model_validator(mode="after")
    def _overrides_fit(self) -> Self:
        for name in self.sources:
            try:
                rules, scoring = self.sampling_for(name), self.scoring_for(name)
                _ = self.curation_for(name), self.exports_for(name)
            except ValidationError as error:
                first = error.errors()[0]
                where, why = ".".join(map(str, first["loc"])), cause_of(first)
                raise ValueError(f"with the overrides of '{name}', {where}: {why}") from None
            check_signals(name, self.sources, self.signals, self.signals_for(name), rules, scoring)
        check_priorities({name: self.curation_for(name) for name in self.sources})
        return self

    @property
    def source_names(self) -> list[str]:
        """The names of the text sources and of the multimodal ones."""
        return [*self.sources, *self.multimodal_sources]

    @property
    def folder(self) -> Path:
        """Where the settings file is."""
        return self._folder

    @property
    def trials(self) -> frozenset[str]:
        """The sources to which an override gives a `limit`."""
        return self._trials

    def loaded_from(self, folder: Path, trials: Iterable[str]) -> Self:
        self._folder, self._trials = folder, frozenset(trials)
        return self

    @property
    def held_out(self) -> list[str]:
        """The sources that are for validation or testing."""
        return [name for name, source in self.sources.items() if source.use_for != "train"]

    def exports_for(self, source: str) -> Exports:
        overrides = self.sources[source].exports
        return Exports() if overrides is None else self.exports.overridden(overrides)

    def curation_for(self, source: str) -> Curation:
        """A held-out source inherits no step that drops documents, so that it is the same for every selection."""
        entry, personal = self.sources[source], Curation(personal_data=self.curation.personal_data)
        if entry.curation is None:
            return personal
        return (self.curation if entry.use_for == "train" else personal).overridden(entry.curation)

    def scoring_for(self, source: str) -> Scoring | None:
        entry = self.sources[source]
        if "scoring" not in entry.model_fields_set:
            return self.scoring
        return entry.scoring and (self.scoring or Scoring()).overridden(entry.scoring)

    def sampling_for(self, source: str) -> Sampling:
        """A held-out source inherits no rule, so that it is the same for every selection."""
        entry, rules = self.sources[source], self.sampling
        if entry.sampling is None or entry.use_for != "train":
            rules = rules.without_rules()
        elif left_out := left_out_for(source, entry, self.signals):
            columns = {name: rule for name, rule in rules.bounded.items() if signal_in(name) not in left_out}
            rules = rules.model_copy(update={"columns": columns})
        rules = rules.overridden(entry.sampling) if entry.sampling else rules
        return rules.in_rounds(rounds_of(self.signals_for(source)), scored=bool(self.scoring_for(source)))

    def signals_for(self, source: str) -> dict[str, Signal]:
        """A formula comes after the signals that it names."""
        entry = self.sources[source]
        if entry.signals is None:
            return {}
        signals = self.signals | dict.fromkeys(left_out_for(source, entry, self.signals)) | entry.signals
        return inputs_first({name: signal for name, signal in signals.items() if signal})
