"""The verdicts on one row group of records, and the lines in which the report counts them."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.selection.reasons import KEPT, Fault
from data_pipeline.stages.text.column_steps import DROP_DETAIL, DROP_REASON

ITEMS_IN_A_NOTE = 200  # Room for every language, and for the files of a large benchmark.


class Verdicts:
    """Exact copies are judged like their originals, since `sampling.drop_duplicates` may keep them."""

    def __init__(self, marks: pa.Table) -> None:
        faults = marks["fault"].to_numpy()
        self.is_original = faults == KEPT
        self.has_text = self.is_original | (faults == Fault.DUPLICATE)
        self.is_dropped = np.zeros(len(marks), bool)
        self.reasons = self.details = pa.nulls(len(marks), pa.string())
        self.columns: dict[str, pa.ChunkedArray] = {}
        self.tally: Counter[tuple[str, str]] = Counter()
        """Originals, by the heading and the item under which the report counts them."""

    @property
    def kept(self) -> np.ndarray:
        return self.is_original & ~self.is_dropped

    def drop(self, reason: str, where: np.ndarray, detail: pa.ChunkedArray | str) -> np.ndarray:
        """Returns those that had no reason before."""
        dropped = where & self.has_text & ~self.is_dropped
        if dropped.any():
            self.reasons = pc.if_else(dropped, reason, self.reasons)
            self.details = pc.if_else(dropped, detail, self.details)
            self.is_dropped |= dropped
        return dropped

    def count(self, heading: str, where: np.ndarray, items: pa.ChunkedArray | str) -> None:
        where = where & self.is_original
        if isinstance(items, str):
            self.tally[heading, items] += int(where.sum())
        else:
            for item, count in (counted.values() for counted in items.filter(where).value_counts().to_pylist()):
                self.tally[heading, item] += count

    def table(self) -> pa.Table:
        columns = {name: pc.if_else(self.has_text, column, None) for name, column in self.columns.items()}
        return pa.table({DROP_REASON: self.reasons, DROP_DETAIL: self.details} | columns)


def notes_on(tally: Counter[tuple[str, str]]) -> list[str]:
    """A line for each heading, with its commonest items."""
    notes = []
    for heading in dict.fromkeys(heading for heading, _ in +tally):
        ranked = sorted((-count, item) for (item_heading, item), count in (+tally).items() if item_heading == heading)
        more = f", and {len(ranked) - ITEMS_IN_A_NOTE} more" if len(ranked) > ITEMS_IN_A_NOTE else ""
        notes.append(
            f"{heading}: " + ", ".join(f"{item} ({-count:,})" for count, item in ranked[:ITEMS_IN_A_NOTE]) + more
        )
    return notes
