"""Which files a source consists of, and whether each is still as it was.

Every file is listed as data or as skipped, with the reason; only hidden files and markers go unmentioned. A run with
nothing to do goes no further than this, so no data is read, and only a dataset that needs `datasets` imports it.
"""

import os
from collections.abc import Container

import msgspec

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import local, names, remote, saved_datasets
from data_pipeline.readers.file_tree import FileTree, RawFile, origin_of
from data_pipeline.readers.logged_tables import apply_logs
from data_pipeline.readers.partitions import stamp_of_bytes, with_partitions


class Listing(msgspec.Struct, frozen=True):
    files: list[RawFile]
    """Sorted by name."""
    skipped: dict[str, str]
    """Name to reason. A name that ends in a slash stands for a whole folder."""
    pinned: bool = False
    """The files belong to one commit of a hub dataset, so this listing holds until the settings change."""


def list_source(source: Reading, *, output: str | None = None) -> Listing:
    """Lists a source, leaving out whatever lies under `output` or in any other output folder."""
    origin = origin_of(source)
    tree = None if is_on_hub(source) else find(origin, source, output)
    if tree and (source.path or tree.named):
        files, skipped = _sort_out(source, tree, tree.files)
    elif tree and saved_datasets.is_saved_dataset(tree):
        files, skipped = _sort_out(source, tree, saved_datasets.saved_shards(source, origin, tree))
        skipped = {name: why for name, why in skipped.items() if why != names.DESCRIBES}  # They are expected here.
    elif tree and remote.is_url(origin):
        raise UserError(f"{origin} is not a `save_to_disk` folder; for files at a URL, use `path`")
    else:
        from data_pipeline.readers.hub_datasets import list_dataset

        files, skipped = list_dataset(source, origin, tree)
    if tree and (source.path or tree.partitions):  # `datasets` takes no fields from the names of folders.
        files = with_partitions(files, tree.partitions)
    skipped = dict(sorted(skipped.items()))
    if not files:
        reasons = [f"\n  {name}: {why}" for name, why in skipped.items()]
        more = f"\n  and {len(reasons) - 5} more" if len(reasons) > 5 else ""
        raise UserError(f"{origin} has no file to read{''.join(reasons[:5])}{more}")
    return Listing(files, skipped, pinned=tree is None)


def is_unchanged(source: Reading, file: RawFile) -> bool:
    """Whether a file still has the stamp it was listed with. A file that is gone has changed."""
    if is_on_hub(source):
        return True
    if not file.location:
        return file in list_source(source).files
    if remote.is_url(origin := origin_of(source)):
        return remote.has_stamp(origin, file.location, stamp_of_bytes(file))
    try:
        return local.stamp(os.stat(file.location)) == file.stamp.partition("+")[0]
    except OSError:
        return False


def find(origin: str, source: Reading, output: str | None) -> FileTree:
    """What is at a path or URL, but for output folders and the files that a table has dropped."""
    if remote.is_url(origin):
        tree = remote.find(origin, output=output)
    else:
        local_output = output.removeprefix("file://") if output and not remote.is_url(output) else None
        tree = local.find(origin, output=local_output, exclude=source.exclude)
    apply_logs(tree, origin, source)
    return tree


def is_on_hub(source: Reading) -> bool:
    origin = origin_of(source)
    is_elsewhere = os.path.isabs(origin) or (remote.is_url(origin) and not origin.startswith("hf://datasets/"))
    return source.dataset is not None and not is_elsewhere


def _sort_out(source: Reading, tree: FileTree, wanted: Container[str]) -> tuple[list[RawFile], dict[str, str]]:
    files, skipped = [], dict(tree.skipped)
    for name, entry in sorted(tree.files.items()):
        why = (
            names.why_excluded(name, source.exclude)
            or (None if tree.named else names.why_not_data(name, tree.files))
            or (None if name in wanted else "not a shard of this split")
            or names.why_no_reader(name, source.format)
        )
        kind = source.format or names.format_of(name) or ""
        # A failed export leaves these, and nothing else would tell. Other formats fail when read, or count as a record.
        if not (entry.size or tree.named or names.compression_of(name)) and kind in ("jsonl", "json", "csv", "tsv"):
            why = why or "an empty file"
        if why:
            skipped[name] = why
        else:
            files.append(RawFile(name, entry.size, entry.stamp, entry.location, kind))
    return files, skipped
