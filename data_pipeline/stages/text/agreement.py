"""How a source's signals agree with each other, and what the documents at their ends look like, for the report."""

from itertools import combinations

import numpy as np
from msgspec import structs

from data_pipeline.config.sampling import SIGNAL
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.summary import Ends, Example, Pair
from data_pipeline.stages.text.examples import EXAMPLES, Examples
from data_pipeline.stages.text.source import TextContext

MOST_COMPARED = 6
MOST_DOCUMENTS = 50_000
FEWEST_DOCUMENTS = 10
DISAGREEMENTS = 2


def compare_signals(
    context: TextContext, title: str, sample: Documents, records: np.ndarray, examples: Examples
) -> tuple[list[Ends], list[Pair], dict[str, bytes]]:
    """`sample` is all the records or a random part, and `records` their numbers. Also returns the joint plot."""
    columns = _compared(context, sample)
    ends, pairs, points = [], [], {}
    for name, values in columns.items():
        if name != "perplexity":  # It has its landmarks.
            rows = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
            lowest, highest = (
                [examples.at(sample, records, row) for row in end[:EXAMPLES]] for end in (rows, rows[::-1])
            )
            ends.append(Ends(name, lowest, highest))

    def ranked(rows: np.ndarray, at: int, ranks: dict[str, np.ndarray]) -> Example:
        example = examples.at(sample, records, rows[at])
        places = ", ".join(f"{own[at]:.2f} by {name}" for name, own in ranks.items())
        return structs.replace(example, detail=f"{example.detail} · at quantile {places}")

    for pair in combinations(list(columns)[:MOST_COMPARED], 2):
        rows = np.flatnonzero(np.isfinite(columns[pair[0]]) & np.isfinite(columns[pair[1]]))
        rows = rows[np.argsort(sample.keys[rows], kind="stable")[:MOST_DOCUMENTS]]
        ranks = {name: _ranks(columns[name][rows]) for name in pair}
        first, second = ranks.values()
        if len(rows) >= FEWEST_DOCUMENTS and np.ptp(first) and np.ptp(second):
            correlation = float(np.corrcoef(first, second)[0, 1])
            # A low perplexity and a high grade may both mean good. The sign of the correlation says which way they go.
            order = np.argsort(first - (second if correlation >= 0 else 1 - second), kind="stable")
            above, below = ([ranked(rows, at, ranks) for at in end[:DISAGREEMENTS]] for end in (order[::-1], order))
            pairs.append(Pair(pair, len(rows), round(correlation, 6), above, below))
            points[pair] = first, second, sample.kept[rows]
    if not pairs:
        return ends, pairs, {}
    from data_pipeline.reports.agreement import draw_agreement

    return ends, pairs, {"signals.png": draw_agreement(title, pairs, points)}


def _compared(context: TextContext, sample: Documents) -> dict[str, np.ndarray]:
    """Perplexity, and each signal that holds numbers: first those that have a rule, then the dearest.

    Of a language model's two columns, that is the first unless a rule is on the second.
    """
    rules, names = context.sampling, []
    ruled = [name.removeprefix(SIGNAL) for name in rules.bounded]
    for name, signal in context.signals.items():
        names += [column for column in signal.columns(name) if column in ruled] or signal.columns(name)[:1]
    names.sort(key=lambda name: (name not in ruled, -rules.rounds[name]))
    numbers = {name.removeprefix(SIGNAL): values for name, values in sample.columns.items()}
    present = (name for name in ("perplexity", *names) if name in numbers and np.isfinite(numbers[name]).any())
    return {name: np.where(np.isfinite(numbers[name]), numbers[name], np.nan) for name in present}


def _ranks(values: np.ndarray) -> np.ndarray:
    """Each value's quantile. Equal values share the middle of their range."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places] / len(values)
