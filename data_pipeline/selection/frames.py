"""Tries other rules on a published per-document table, in pandas, without running the pipeline."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from data_pipeline.config.sampling import FIELD, LAST_ROUND, SIGNAL, Round, Sampling
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import AFTER_SCORING, BEFORE_SCORING, KEPT, Fault, in_order, named, numbered
from data_pipeline.selection.rules import screen, select


def try_rules(table: pd.DataFrame, **sampling: Any) -> pd.Series:
    """The `drop_reason` that each row would get if `sampling` were the whole of the source's sampling settings.

    Near duplicates stay those of the run that made the table. A run with other rules may choose other survivors.
    """
    if LAST_ROUND in table and "rounds" not in table.attrs:
        raise ValueError(
            "The table has lost its `attrs`, which give the order of the rules. Read it with pandas.read_parquet, and "
            "copy them over after a join or a merge"
        )
    rounds = {name: Round(number) for name, number in table.attrs.get("rounds", {}).items()}
    rules, names = Sampling.model_validate(sampling).in_rounds(rounds), in_order(table["drop_reason"].dropna().unique())
    by_rules = table["drop_reason"].isin([*BEFORE_SCORING, *AFTER_SCORING])
    reasons = numbered(pa.chunked_array([pa.array(table["drop_reason"].mask(by_rules), pa.string())]), names)
    originals = table["duplicate_of"].fillna(pd.Series(range(len(table)), table.index)).to_numpy(int)
    faults, verdicts = reasons * (reasons < Fault.DUPLICATE), (reasons * (reasons > Fault.DUPLICATE))[originals]
    faults[table["duplicate_of"].notna().to_numpy() & (faults == KEPT)] = Fault.DUPLICATE
    values = {name: _column(table, name) for name in rules.named} | {"perplexity": table["perplexity"]}
    is_text = {name: pd.api.types.is_string_dtype(column.dropna()) for name, column in values.items()}
    is_near = table.get("near_duplicate_of", pd.Series(np.nan, table.index)).notna()
    documents = Documents(
        reasons=faults,
        tokens=table["tokens"].to_numpy(),
        keys=table["key"].to_numpy(np.uint64),
        columns={name: column.to_numpy(float, na_value=np.nan) for name, column in values.items() if not is_text[name]},
        texts={name: pa.chunked_array([pa.array(column)]) for name, column in values.items() if is_text[name]},
        names=names,
        verdicts=verdicts,
        late_verdicts=is_near.to_numpy(np.uint8) * np.uint8(names.index("near_duplicate")),
        originals=originals,
    )

    scored = table["scored_tokens"].notna().to_numpy()
    for round_ in sorted({*rounds.values(), Round.LANGUAGE_MODELS if scored.any() else Round.CHEAP} - {Round.CHEAP}):
        reached = table[LAST_ROUND].to_numpy() > round_ if LAST_ROUND in table else scored
        (screened,) = screen(lambda: [documents], rules.before(round_))[0]()
        if unscored := int((~reached & screened.kept).sum()):
            raise ValueError(
                f"These rules admit {unscored:,} documents that have no score yet; run the pipeline with them"
            )
    (selected,) = select(lambda: [documents], rules, scored=bool(scored.any()))[0]()
    return pd.Series(named(selected.reasons, names).to_pylist(), index=table.index, name="drop_reason", dtype="str")


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    for column in (FIELD + name, name.removeprefix(SIGNAL)):
        if column in table:
            return table[column]
    raise ValueError(f"The table has no column '{name}'; a field of the records is there once a run's rules name it")
