"""The steps that rule documents out before they are scored."""

import graphlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from data_pipeline.config.reading import Reading
from data_pipeline.config.sampling import Share
from data_pipeline.config.section import Names, OneOrMore, Section, Steps

Limit = NonNegativeFloat | None


class Language(Section):
    keep: Annotated[Names, Field(min_length=1)] | None = None
    """Codes such as `en`. Default: documents are labelled, and none is dropped."""
    min_score: Share | None = None
    """Drop a document whose language is less certain than this. Default: 0.5 with `keep`, else 0."""


class Preset(Section):
    """`min_x` and `max_x` are inclusive limits on the signal `x`, and `null` lifts one."""

    def limits(self) -> Iterator[tuple[str, str, float]]:
        """The side, signal and value of each limit in force."""
        for setting, value in self:
            side, _, signal = setting.partition("_")
            if side in ("min", "max") and value is not None:
                yield side, signal, value


class GopherQuality(Preset):
    min_words: Limit = 50
    max_words: Limit = 100_000
    min_mean_word_length: Limit = 3
    max_mean_word_length: Limit = 10
    max_hashes_per_word: Limit = 0.1
    max_ellipses_per_word: Limit = 0.1
    max_bullet_lines: Share | None = 0.9
    max_ellipsis_lines: Share | None = 0.3
    min_alphabetic_words: Share | None = 0.8
    min_stop_words: Limit = 2
    languages: Names | None = ("en",)
    """Documents in other languages are spared the rules that were made for English. `null` spares none."""


class GopherRepetition(Preset):
    max_duplicate_paragraphs: Limit = 0.3
    max_duplicate_paragraph_chars: Limit = 0.2
    max_duplicate_lines: Limit = 0.3
    max_duplicate_line_chars: Limit = 0.2
    max_top_2gram_chars: Limit = 0.2
    max_top_3gram_chars: Limit = 0.18
    max_top_4gram_chars: Limit = 0.16
    max_duplicate_5gram_chars: Limit = 0.15
    max_duplicate_6gram_chars: Limit = 0.14
    max_duplicate_7gram_chars: Limit = 0.13
    max_duplicate_8gram_chars: Limit = 0.12
    max_duplicate_9gram_chars: Limit = 0.11
    max_duplicate_10gram_chars: Limit = 0.1


class C4(Preset):
    max_lorem_ipsum_lines: Limit = 0
    max_curly_bracket_lines: Limit = 0
    min_sentences: Limit = 5
    min_prose_chars: Share | None = None
    languages: Names | None = ("en",)
    """Documents in other languages are spared the rules that were made for English. `null` spares none."""


class EvaluationSet(Reading):
    """Users may write its path alone."""

    label: str = ""
    """What reports call it. Default: its path as written, or the last two parts of an absolute one."""
    fields: Names = ()
    """The fields to look for. Default: every string in a record."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        given = {"path": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        stem = re.split(r"[^/]*[*?\[]", str(given.get("path") or given.get("dataset")))[0].rstrip("/")
        parts = stem.split("/")[-2:] if re.match(r"/|.*://", stem) else [stem.removeprefix("./")]
        implied = {"label": "/".join(str(part) for part in [*parts, given.get("name"), given.get("split")] if part)}
        if isinstance(fields := given.get("fields"), str | list | tuple) and fields:
            implied["text_field"] = fields if isinstance(fields, str) else fields[0]
        return implied | given


class Decontaminate(Section):
    paths: Annotated[tuple[EvaluationSet, ...], OneOrMore] = ()
    """The evaluation sets. Required, here or in the top-level section."""
    words: Annotated[int, Field(ge=3, le=100)] = 13
    """Drop a document that shares this many words in a row with one of their records."""

    @model_validator(mode="after")
    def _tell_sets_apart(self) -> Self:
        labels = [evaluation.label for evaluation in self.paths]
        for label in labels:
            if labels.count(label) > 1:
                raise ValueError(f"two evaluation sets would both be called '{label}'; give one a `label`")
        return self


class NearDuplicates(Section):
    threshold: Annotated[float, Field(ge=0.3, le=1)] = 0.8
    """The Jaccard similarity of word 5-grams from which two documents belong to one cluster."""
    priority: Names = ()
    """Sources whose documents win over this one's. A source that is in the list yields only to those before it."""


class PersonalData(Section):
    emails: bool = True
    ip_addresses: bool = True
    """Public ones only."""


class Curation(Steps):
    """Each step is off until it is named. The first in this order that drops a document gives the reason."""

    personal_data: PersonalData | None = None
    language: Language | None = None
    gopher_quality: GopherQuality | None = None
    gopher_repetition: GopherRepetition | None = None
    c4: C4 | None = None
    decontaminate: Decontaminate | None = None
    near_duplicates: NearDuplicates | None = None

    @property
    def is_on(self) -> bool:
        """Whether the curation stage runs. Personal data is replaced while reading, but counted there."""
        return any(step for _, step in self)

    def overridden(self, by: Self) -> Self:
        """Either side alone may be incomplete, so what spans several keys is checked here."""
        merged = super().overridden(by)
        if merged.decontaminate and not merged.decontaminate.paths:
            raise ValueError("curation.decontaminate.paths: give at least one evaluation set")
        for signal in ("words", "mean_word_length") if merged.gopher_quality else ():
            low, high = (getattr(merged.gopher_quality, f"{side}_{signal}") for side in ("min", "max"))
            if None not in (low, high) and low > high:
                raise ValueError(f"curation.gopher_quality: min_{signal} ({low:g}) is above max_{signal} ({high:g})")
        return merged

    def anchored(self, absolute: Callable[[str], str]) -> Self:
        if not (self.decontaminate and self.decontaminate.paths):
            return self

        def anchor(given: EvaluationSet) -> EvaluationSet:
            if given.path:
                return given.model_copy(update={"path": absolute(given.path)})
            name = given.dataset or ""
            is_folder = name.startswith((".", "~")) or os.path.exists(absolute(name))
            return given.model_copy(update={"dataset": absolute(name)}) if is_folder else given

        sets = self.decontaminate.model_copy(update={"paths": tuple(map(anchor, self.decontaminate.paths))})
        return self.model_copy(update={"decontaminate": sets})

    def priority_over(self, source: str) -> tuple[str, ...]:
        """The sources that `source`, whose settings these are, yields to."""
        names = tuple(dict.fromkeys(self.near_duplicates.priority)) if self.near_duplicates else ()
        return names[: names.index(source)] if source in names else names


def check_priorities(curations: Mapping[str, Curation]) -> None:
    """Raises ValueError if a source yields to an unknown one, or through others to itself."""
    graph = {source: curation.priority_over(source) for source, curation in curations.items()}
    for source, names in graph.items():
        for name in names:
            if name not in graph:
                raise ValueError(
                    f"near_duplicates.priority of '{source}' names '{name}', which is not a source of text; "
                    f"there are: {', '.join(graph)}"
                )
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"near_duplicates.priority goes in a circle: {' before '.join(error.args[1])}") from None
