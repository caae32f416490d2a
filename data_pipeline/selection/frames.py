"""Tries other rules on a published per-document table, in pandas, without running the pipeline."""

from typing import Any

import numpy as np
import pandas as pd

from data_pipeline.config.sampling import Sampling
from data_pipeline.selection.reasons import LABELS, Reason
from data_pipeline.selection.rules import Documents, screen, select


def try_rules(table: pd.DataFrame, **sampling: Any) -> pd.Series:
    """The `drop_reason` that each row would get if `sampling` were the whole of the source's sampling settings."""
    rules = Sampling.model_validate(sampling)
    faults = np.where(table["duplicate_of"].notna(), Reason.DUPLICATE, Reason.KEPT).astype(np.uint8)
    for reason in (Reason.UNREADABLE, Reason.NO_TEXT_FIELD, Reason.EMPTY):
        faults[(table["drop_reason"] == reason.label).to_numpy(bool, na_value=False)] = reason
    documents = Documents(faults, table["tokens"].to_numpy(), table["key"].to_numpy(np.uint64))

    scored = table["scored_tokens"].notna().to_numpy()
    if scored.any() and (unscored := int((~scored & (screen(documents, rules) == Reason.KEPT)).sum())):
        raise ValueError(f"These rules admit {unscored:,} documents that have no score yet; run the pipeline with them")
    reasons, _ = select(documents, table["perplexity"].to_numpy(float) if scored.any() else None, rules)
    return pd.Series(np.array(LABELS, object)[reasons], index=table.index, name="drop_reason", dtype="str")
