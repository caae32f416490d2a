"""Why a record is dropped. A reason is a name, and any step may bring its own."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

KEPT = 0
"""In arrays a reason is its place in a list of names, which `in_order` gives. This one comes first in each."""


class Fault(IntEnum):
    """What reading finds wrong with a record. These numbers are stored, and have the same place in every list."""

    UNREADABLE = 1
    NO_TEXT_FIELD = 2
    EMPTY = 3
    DUPLICATE = 4


OF_READING = {
    "unreadable": "the record could not be parsed",
    "no_text_field": "the record lacks the text field",
    "empty": "no text, or only white space",
    "duplicate": "same text as another document",
}
BEFORE_SCORING = {
    "too_short": "below sampling.length.min",
    "too_long": "above sampling.length.max",
    "column_missing": "has no value in a column of sampling.columns",
    "column_low": "below a bound or band of sampling.columns",
    "column_high": "above a bound or band of sampling.columns",
    "column_excluded": "ruled out by `in` or `not_in` of sampling.columns",
    "near_duplicate": "nearly the same text as an earlier document",
}
AFTER_SCORING = {
    "non_finite_score": "the model gave no finite perplexity",
    "perplexity_low": "at or below sampling.perplexity.min",
    "perplexity_high": "above sampling.perplexity.max",
    "quantile_low": "below the band of sampling.quantiles",
    "quantile_high": "above the band of sampling.quantiles",
    "gaussian": "not drawn by sampling.gaussian",
    "token_budget": "not drawn within sampling.token_budget",
}
MEANINGS = OF_READING | BEFORE_SCORING | AFTER_SCORING


def in_order(of_steps: Iterable[str] = ()) -> tuple[str, ...]:
    """All reasons in the order in which they apply, with those that steps bring after the faults of reading."""
    added = dict.fromkeys(name for name in of_steps if name not in MEANINGS)
    return ("kept", *OF_READING, *added, *BEFORE_SCORING, *AFTER_SCORING)


def numbered(reasons: pa.ChunkedArray, names: Sequence[str]) -> np.ndarray:
    """Turns the names of reasons, null for a record that is kept, into their places in `names`."""
    places = pc.index_in(reasons, value_set=pa.array(names))
    if places.null_count != reasons.null_count:
        raise ValueError(f"Not declared as drop reasons: {set(reasons.drop_null().to_pylist()) - set(names)}")
    return places.fill_null(KEPT).to_numpy().astype(np.uint8)


def named(reasons: np.ndarray, names: Sequence[str]) -> pa.Array:
    """The inverse of `numbered`."""
    return pa.array([None, *names[1:]], pa.string()).take(reasons)


def dropped_in(counts: np.ndarray, names: Sequence[str]) -> dict[str, int]:
    """`counts` has a number for each of the first `names`."""
    return {name: int(count) for name, count in zip(names[1:], counts[1:], strict=False) if count}


def list_dropped(dropped: Mapping[str, int], meanings: Mapping[str, str]) -> str:
    return "; ".join(f"{count:,} {name} ({meanings[name]})" for name, count in dropped.items())
