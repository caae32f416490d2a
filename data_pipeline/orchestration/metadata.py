"""Shows a step's facts in Dagster's UI. A data version is the result's fingerprint."""

from typing import Any

import dagster as dg

from data_pipeline.reports.page import data_uri
from data_pipeline.store.place import Place


def materialized(
    version: str, facts: dict[str, Any], checks: list[dg.AssetCheckResult] | None = None
) -> dg.MaterializeResult:
    """A fact that is None is left out."""
    metadata = {name: _shown(value) for name, value in facts.items() if value is not None}
    return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=metadata, check_results=checks)


def _shown(value: Any) -> Any:
    match value:
        case Place():
            return dg.MetadataValue.path(str(value))
        case bytes():
            return dg.MetadataValue.md(f"![plot]({data_uri(value)})")
        case [dict(), *_]:
            return dg.MetadataValue.table([dg.TableRecord(row) for row in value])
        case list() | dict():
            return dg.MetadataValue.json(value)
    return value
