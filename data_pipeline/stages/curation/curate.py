"""Gives every record a verdict from its stored signals, by all the rules that need no other document."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from data_pipeline.config.curation import Curation
from data_pipeline.curation.personal_data import COUNT
from data_pipeline.curation.rules import languages_of, presets_of, rules, spared
from data_pipeline.errors import UserError
from data_pipeline.stages.curation.evaluation import FindPassages
from data_pipeline.stages.curation.signals import CURATED_CORPUS, TextSignal
from data_pipeline.stages.curation.verdicts import Verdicts, notes_on
from data_pipeline.stages.text.column_steps import ColumnStep, ShardStep
from data_pipeline.stages.text.duplicates import MarkDuplicates
from data_pipeline.stages.text.results import Judged
from data_pipeline.store.tables import read_joined, write_stream

REASONS = {
    "language": "not in one of curation.language.keep",
    "gopher_quality": "breaks a rule of curation.gopher_quality",
    "gopher_repetition": "breaks a rule of curation.gopher_repetition",
    "c4": "breaks a rule of curation.c4",
    "contaminated": "shares a passage with an evaluation set",
}


class Curate(ColumnStep[Judged]):
    name, summary_type, asset, reasons = "curation", Judged, CURATED_CORPUS, REASONS

    def __init__(self, duplicate_marks: MarkDuplicates) -> None:
        read, curation = duplicate_marks.read, duplicate_marks.context.curation
        presets = presets_of(curation)
        by_language = curation.language or any(languages_of(preset) is not None for preset in presets.values())
        self._duplicate_marks, self._passages = duplicate_marks, FindPassages(read) if curation.decontaminate else None
        self._signals: list[ShardStep] = [
            TextSignal(read, name) for name in ("language", *presets) if by_language or name != "language"
        ]
        self._signals += [self._passages] if self._passages else []
        super().__init__(read, duplicate_marks, *self._signals)
        limits = (setting.partition("_") for preset in presets.values() for setting, _ in preset)
        self.gives = [
            *([COUNT] if curation.personal_data else []),
            *(["language", "language_score"] if by_language else []),
            *dict.fromkeys(signal for side, _, signal in limits if side in ("min", "max")),
            *(["contaminated_by"] if self._passages else []),
        ]

    def key(self) -> dict[str, Any]:
        elsewhere = ("decontaminate", "near_duplicates")
        return {"curation": {name: step for name, step in self.context.curation if step and name not in elsewhere}}

    def check(self) -> None:
        _check_languages(self.context.curation)

    def run(self, name: str) -> Judged:
        evaluation = self._passages.evaluation_records() if self._passages else None
        tally: Counter[tuple[str, str]] = Counter()
        write_stream(self.table(name), self._judged(evaluation, tally))
        if evaluation is not None and (decontaminate := self.context.curation.decontaminate):
            heading = f"Evaluation records of under {decontaminate.words} words, which cannot match"
            tally.update((heading, label) for label in evaluation["set"].filter(evaluation["is_short"]).to_pylist())
        return Judged(name, notes_on(tally))

    def forecast(self) -> str:
        return "apply the rules"

    def _judged(self, evaluation: pa.Table | None, tally: Counter[tuple[str, str]]) -> Iterator[pa.Table]:
        curation, texts = (
            self.context.curation,
            (self.context.text_of(at.shard.id) for at in self.read.ensure().shards()),
        )
        streams = [read_joined(texts, [COUNT])] if curation.personal_data else []
        streams += [read_joined(step.stored_shards()) for step in self._signals]
        for marks, *groups in zip(self._duplicate_marks.groups(["fault"]), *streams, strict=True):
            verdicts = Verdicts(marks)
            verdicts.columns = {name: group[name] for group in groups for name in group.column_names}
            signals = pa.table(verdicts.columns)
            if curation.personal_data:
                verdicts.count("Personal data", signals[COUNT].to_numpy() > 0, "documents with addresses replaced")
            if curation.language:
                verdicts.count("Languages found", verdicts.has_text, signals["language"])
            for rule in rules(signals, curation):
                dropped = verdicts.drop(rule.reason, rule.broken, rule.name)
                verdicts.count(f"Dropped by {rule.reason}", dropped, rule.name)
            for name, preset in presets_of(curation).items():
                if (where := spared(signals, preset) & verdicts.kept).any():
                    verdicts.count(f"Spared the rules for English in {name}", where, signals["language"])
            if evaluation is not None:
                hits = evaluation.take(verdicts.columns.pop("evaluation_record"))
                verdicts.columns["contaminated_by"] = hits["set"]
                dropped = verdicts.drop("contaminated", hits["set"].is_valid().to_numpy(), hits["place"])
                verdicts.count("Contaminated by", dropped, hits["set"])
            tally.update(verdicts.tally)
            yield verdicts.table()


def curation_steps(duplicate_marks: MarkDuplicates) -> list[ColumnStep]:
    is_on = any(step for name, step in duplicate_marks.context.curation if name != "near_duplicates")
    return [Curate(duplicate_marks)] if is_on else []


def _check_languages(curation: Curation) -> None:
    """A misspelt code would drop every document, or spare every one."""
    listed = {f"{name}.languages": languages_of(preset) for name, preset in presets_of(curation).items()}
    for setting, codes in (listed | {"language.keep": curation.language and curation.language.keep}).items():
        for code in codes or ():
            from data_pipeline.curation.language import known_languages  # It loads fastText.

            if code not in (known := known_languages()):
                raise UserError(f"curation.{setting}: '{code}' is not one of the codes: {' '.join(sorted(known))}")
