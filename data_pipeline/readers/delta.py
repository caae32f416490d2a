"""Asks `deltalake` which files make up the present version of a Delta table."""

import json
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from data_pipeline.errors import UserError, how_to_install
from data_pipeline.readers import remote

LOG = "_delta_log"
_LAST_CHECKPOINT = "_last_checkpoint"
_VERSION_DIGITS = 20
# With these, each file is plain Parquet. The last two are checked for whether they are in use.
_KNOWN_FEATURES = {
    *("timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
    *("columnMapping", "deletionVectors"),
}


class DeltaFile(NamedTuple):
    partition: dict[str, Any]
    """The values of the partition columns, which the file itself does not hold."""
    has_deleted_rows: bool


def present_files(store: AbstractFileSystem, folder: str, shown: str) -> dict[str, DeltaFile]:
    """The files of the table in `folder`, by their path within it. `shown` names the table in messages."""
    try:
        import deltalake
        import pyarrow as pa
    except ImportError as error:
        raise UserError(f"{shown} is a Delta table, which needs deltalake: {how_to_install('delta')}") from error

    # The library gets a copy of the log, because its own clients know neither fsspec's URLs nor its credentials.
    with tempfile.TemporaryDirectory() as copy:
        log = posixpath.join(folder, LOG)
        for name in _needed(store, log):
            (target := Path(copy, LOG, name)).parent.mkdir(parents=True, exist_ok=True)
            store.get_file(f"{log}/{name}", str(target))
        try:
            table = deltalake.DeltaTable(copy)
            features, metadata = set(table.protocol().reader_features or ()), table.metadata()
            actions = pa.table(table.get_add_actions(flatten=False))
        except Exception as error:  # The library's own errors have no common base.
            cause = remote.describe(error).replace(copy, shown)
            raise UserError(f"cannot read the log of the Delta table {shown}: {cause}") from error

    paths = [unquote(path) for path in actions["path"].to_pylist()]
    unread = [f"the feature {name}" for name in sorted(features - _KNOWN_FEATURES)]
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        unread.append("column mapping")
    if any(path.startswith(("/", "file:")) or remote.is_url(path) for path in paths):
        unread.append("files of another table")
    if unread:
        raise UserError(
            f"the Delta table {shown} uses {unread[0]}, which is not read. "
            "Export the table to a folder of plain Parquet files, and read that"
        )
    nothing = [None] * len(paths)
    partitions = actions["partition"].to_pylist() if metadata.partition_columns else nothing
    vectors = actions["deletion_vector"].to_pylist() if "deletionVectors" in features else nothing
    return {
        path: DeltaFile(partition or {}, vector is not None)
        for path, partition, vector in zip(paths, partitions, vectors, strict=True)
    }


def _needed(store: AbstractFileSystem, log: str) -> Iterator[str]:
    """The names in a log, without the commits and checkpoints that its last checkpoint sums up."""
    stored = [path.removeprefix(f"{log}/") for path in store.find(log) if not path.endswith("/")]
    first = json.loads(store.cat_file(f"{log}/{_LAST_CHECKPOINT}"))["version"] if _LAST_CHECKPOINT in stored else 0
    for name in stored:
        version = name[:_VERSION_DIGITS]
        if int(version) >= first if version.isdecimal() else name.startswith(("_sidecars/", _LAST_CHECKPOINT)):
            yield name
