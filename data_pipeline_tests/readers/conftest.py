import pytest

from data_pipeline.readers import json_values, reader, records


@pytest.fixture
def small_limits(monkeypatch: pytest.MonkeyPatch) -> None:
    """Limits that a few kilobytes cross many times."""
    monkeypatch.setattr(records, "BATCH_BYTES", 256)
    monkeypatch.setattr(records, "BATCH_RECORDS", 7)
    monkeypatch.setattr(records, "MAX_DOCUMENT_BYTES", 4096)
    monkeypatch.setattr(reader, "PART_BYTES", 1024)
    monkeypatch.setattr(reader, "AHEAD_BYTES", 512)
    monkeypatch.setattr(json_values, "_READ_BYTES", 50)
