"""Recovers from a damaged or missing intermediate file by discarding it; the stages then make what is absent."""

from data_pipeline.stages.build import Build
from data_pipeline.store.tables import is_intact


def discard_damaged(build: Build) -> None:
    """Checks every stored table, because damage seldom comes alone."""
    # Summaries vouch for the shards, and are cheap to make again from them.
    for folder in ("results", "receipts"):
        (build.work / folder).remove()
    tables = {file: size for file, size in build.work.files().items() if file.name.endswith(".parquet")}
    with build.track("checking stored files", sum(tables.values()), "bytes") as meter:
        for file, size in tables.items():
            if not is_intact(file):
                file.remove()
            meter.advance(size)
