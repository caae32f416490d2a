"""Applies the language rule and the quality presets to stored signals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.curation import C4, Curation, Preset

PRESETS = ("gopher_quality", "gopher_repetition", "c4")
MADE_FOR_ENGLISH = ("mean_word_length", "alphabetic_words", "stop_words", "sentences", "prose_chars")
"""Limits on these would drop nearly all the documents of some languages."""
CERTAIN = 0.5
"""The score from which a document counts as being in the language that was found."""
LIKELY = 0.3
"""A lower score says nothing. The model calls most Somali, Shona and Xhosa English, with scores of 0.1 to 0.2."""


class QualityRule(NamedTuple):
    reason: str
    name: str
    broken: np.ndarray
    """For each document."""


def rules(signals: pa.Table, curation: Curation) -> Iterator[QualityRule]:
    """In the order in which they apply."""
    if curation.language:
        codes, keep, least = signals["language"], curation.language.keep, curation.language.min_score
        for code in sorted(set(codes.unique().to_pylist()) - set(keep)) if keep else ():
            yield QualityRule("language", code, pc.equal(codes, code).to_numpy())
        if least is None:
            least = CERTAIN if keep else 0
        yield QualityRule("language", f"language_score below {least:g}", signals["language_score"].to_numpy() < least)
    for name, preset in presets_of(curation).items():
        judged = ~spared(signals, preset)
        for side, signal, limit in preset.limits():
            values = signals[signal].to_numpy()
            broken = values < limit if side == "min" else values > limit
            rule = f"{signal} {'below' if side == 'min' else 'above'} {limit:g}"
            yield QualityRule(name, rule, broken & judged if signal in MADE_FOR_ENGLISH else broken)


def presets_of(curation: Curation) -> dict[str, Preset]:
    return {name: preset for name, preset in curation if name in PRESETS and preset}


def languages_of(preset: Preset) -> tuple[str, ...] | None:
    """The languages to which all of the preset's rules apply. None: every language."""
    return getattr(preset, "languages", None)


def spared(signals: pa.Table, preset: Preset) -> np.ndarray:
    """The documents to which the preset's rules for English do not apply."""
    if (languages := languages_of(preset)) is None:
        return np.zeros(len(signals), bool)
    is_listed = pc.is_in(signals["language"], pa.array(languages, pa.string())).to_numpy()
    score = signals["language_score"].to_numpy()
    is_likely = score >= LIKELY
    if isinstance(preset, C4):
        # Many scripts end their sentences with marks that C4 does not know, and so have no lines of prose.
        return np.where(is_likely, ~is_listed, signals["prose_chars"].to_numpy() >= 0.5)
    return np.where(score >= CERTAIN, ~is_listed, ~(is_listed & is_likely) & _is_running_text(signals))


def _is_running_text(signals: pa.Table) -> np.ndarray:
    """Whether a document is mostly words, with some punctuation between them.

    The model is unsure of code, tables and lists of keywords too, and this tells them from prose in any language.
    """
    alphabetic, length = signals["alphabetic_words"].to_numpy(), signals["mean_word_length"].to_numpy()
    return (alphabetic >= 0.7) & (alphabetic < 1) & (length >= 2) & (length <= 20)
