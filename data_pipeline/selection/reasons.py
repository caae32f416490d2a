"""Why a record is dropped. The first rule that applies, in this order, gives the reason."""

from enum import IntEnum

import numpy as np


class Reason(IntEnum):
    """The numbers are stored in intermediate files; users see the names, in lower case."""

    KEPT = 0
    UNREADABLE = 1
    NO_TEXT_FIELD = 2
    EMPTY = 3
    DUPLICATE = 4
    LANGUAGE = 14
    GOPHER_QUALITY = 15
    GOPHER_REPETITION = 16
    C4 = 17
    CONTAMINATED = 18
    NEAR_DUPLICATE = 19
    TOO_SHORT = 5
    TOO_LONG = 6
    COLUMN_MISSING = 20
    COLUMN_LOW = 21
    COLUMN_HIGH = 22
    NON_FINITE_SCORE = 7
    PERPLEXITY_LOW = 8
    PERPLEXITY_HIGH = 9
    QUANTILE_LOW = 10
    QUANTILE_HIGH = 11
    GAUSSIAN = 12
    TOKEN_BUDGET = 13

    @property
    def label(self) -> str:
        return self.name.lower()


LABELS = [reason.label if reason else None for reason in sorted(Reason)]
CURATION = [reason for reason in Reason if Reason.LANGUAGE <= reason <= Reason.NEAR_DUPLICATE]

MEANINGS = {
    "unreadable": "the record could not be parsed",
    "no_text_field": "the record lacks the text field",
    "empty": "no text, or only white space",
    "duplicate": "same text as an earlier document",
    "too_short": "below sampling.length.min",
    "too_long": "above sampling.length.max",
    "non_finite_score": "the model gave no finite perplexity",
    "perplexity_low": "at or below sampling.perplexity.min",
    "perplexity_high": "above sampling.perplexity.max",
    "quantile_low": "below the band of sampling.quantiles",
    "quantile_high": "above the band of sampling.quantiles",
    "gaussian": "not drawn by sampling.gaussian",
    "token_budget": "not drawn within sampling.token_budget",
    "language": "not in one of curation.language.keep",
    "gopher_quality": "breaks a rule of curation.gopher_quality",
    "gopher_repetition": "breaks a rule of curation.gopher_repetition",
    "c4": "breaks a rule of curation.c4",
    "contaminated": "shares a passage with an evaluation set",
    "near_duplicate": "nearly the same text as an earlier document",
    "column_missing": "has no number in a column of sampling.columns",
    "column_low": "below a bound or band of sampling.columns",
    "column_high": "above a bound or band of sampling.columns",
}


def tally(reasons: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The records, or their weights, added up by reason."""
    return np.bincount(reasons, weights, len(Reason)).astype(np.int64)


def dropped_in(counts: np.ndarray) -> dict[str, int]:
    return {reason.label: int(counts[reason]) for reason in Reason if reason and counts[reason]}


def list_dropped(dropped: dict[str, int]) -> str:
    return "; ".join(f"{count:,} {label} ({MEANINGS[label]})" for label, count in dropped.items())
