"""Tries other rules on a published per-document table, in pandas, without running the pipeline."""

from typing import Any

import numpy as np
import pandas as pd

from data_pipeline.config.sampling import FIELD, SIGNAL, Sampling
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import CURATION, LABELS, Reason
from data_pipeline.selection.rules import screen, select


def try_rules(table: pd.DataFrame, **sampling: Any) -> pd.Series:
    """The `drop_reason` that each row would get if `sampling` were the whole of the source's sampling settings."""
    rules = Sampling.model_validate(sampling)
    reasons = _found(table, [Reason.UNREADABLE, Reason.NO_TEXT_FIELD, Reason.EMPTY])
    curated, copies = _found(table, CURATION), table["duplicate_of"].notna().to_numpy()
    reasons[copies & (reasons == Reason.KEPT)] = Reason.DUPLICATE
    curated[copies] = curated[table["duplicate_of"][copies].to_numpy(int)]
    columns = {name: _numbers(table, name) for name in ("perplexity", *rules.bounded)}
    documents = Documents(reasons, table["tokens"].to_numpy(), table["key"].to_numpy(np.uint64), columns, curated)

    scored = table["scored_tokens"].notna().to_numpy()
    (screened,) = screen(lambda: [documents], rules)[0]()
    if scored.any() and (unscored := int((~scored & screened.kept).sum())):
        raise ValueError(f"These rules admit {unscored:,} documents that have no score yet; run the pipeline with them")
    (selected,) = select(lambda: [documents], rules, scored=bool(scored.any()))[0]()
    return pd.Series(np.array(LABELS, object)[selected.reasons], index=table.index, name="drop_reason", dtype="str")


def _found(table: pd.DataFrame, reasons: list[Reason]) -> np.ndarray:
    return table["drop_reason"].map({reason.label: reason for reason in reasons}).fillna(0).to_numpy(np.uint8, True)


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    for column in (FIELD + name, name.removeprefix(SIGNAL)):
        if column in table:
            return table[column].to_numpy(float)
    raise ValueError(f"The table has no column '{name}'; a field of the records is there once a run's rules name it")
