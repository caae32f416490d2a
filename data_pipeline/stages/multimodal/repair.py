"""Recovers from a damaged file of a multimodal source by discarding it."""

from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.store.fingerprint import checksum
from data_pipeline.store.place import Place
from data_pipeline.store.tables import is_intact


def discard_damaged(build: MediaBuild) -> None:
    """Checks every stored table and shard, because damage seldom comes alone."""
    for summary in (build.home / "media.json", build.work / "totals"):
        summary.remove()
    for file in build.work.files():
        if not _is_sound(file):
            file.remove()


def _is_sound(file: Place) -> bool:
    if not file.name.endswith(".tar"):
        return not file.name.endswith(".parquet") or is_intact(file)
    with file.open() as stream:
        return checksum(stream).startswith(file.name.removesuffix(".tar"))
