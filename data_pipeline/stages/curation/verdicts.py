"""The verdicts on one row group of records."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.selection.reasons import Reason


class Verdicts:
    """Exact copies are judged like their originals, since `sampling.drop_duplicates` may keep them."""

    def __init__(self, marks: pa.Table) -> None:
        faults = marks["fault"].to_numpy()
        self.originals = marks["first"].to_numpy()
        """The first record with the same text."""
        self.is_original = faults == Reason.KEPT
        self.has_text = self.is_original | (faults == Reason.DUPLICATE)
        self.reasons = np.zeros(len(marks), np.uint8)
        self.details = pa.nulls(len(marks), pa.string())
        self.columns: dict[str, pa.ChunkedArray] = {}
        self.tally: Counter[tuple[str, str]] = Counter()
        """Originals, by the heading and the item under which the report counts them."""

    @property
    def kept(self) -> np.ndarray:
        return self.is_original & (self.reasons == Reason.KEPT)

    def drop(self, reason: Reason, where: np.ndarray, detail: pa.ChunkedArray | str) -> np.ndarray:
        """Returns those that had no reason before."""
        dropped = where & self.has_text & (self.reasons == Reason.KEPT)
        self.reasons[dropped] = reason
        self.details = pc.if_else(dropped, detail, self.details) if dropped.any() else self.details
        return dropped

    def count(self, heading: str, where: np.ndarray, items: pa.ChunkedArray | str) -> None:
        where = where & self.is_original
        if isinstance(items, str):
            self.tally[heading, items] += int(where.sum())
        else:
            for item, count in (found.values() for found in items.filter(where).value_counts().to_pylist()):
                self.tally[heading, item] += count

    def table(self) -> pa.Table:
        columns = {name: pc.if_else(self.has_text, column, None) for name, column in self.columns.items()}
        return pa.table({"reason": self.reasons, "detail": self.details} | columns)
