"""Tables whose log says which of their Parquet files count. The other files hold old versions and deleted rows.

A table is known by the folders above its files, so it is found whichever part of it `path` names. A Delta table is
read through its log, and the other kinds are refused.
"""

import functools
import os
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import delta, names, remote
from data_pipeline.readers.file_tree import FileTree

# Each kind's folder at the top of a table, and a file in that. Delta is first, since it may write the others' too.
_LOGS = {
    "Delta": (delta.LOG, re.compile(r"\d{20}\..*")),
    "Iceberg": ("metadata", re.compile(r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")),
    "Hudi": (".hoodie", re.compile(r"hoodie\.properties")),
    "Paimon": ("schema", re.compile(r"schema-\d+")),
}
# Above `datasets/owner/name` the hub has no folders.
_HUB_DEPTH = 3


class _Table(NamedTuple):
    kind: str
    folder: str


def apply_logs(tree: FileTree, origin: str, source: Reading) -> None:
    """Moves the files that their table has dropped to `found.skipped`, and notes the others' `found.partitions`."""
    parquet = {
        name: entry.location
        for name, entry in tree.files.items()
        if "parquet" in (source.format, names.format_of(name)) and not names.why_excluded(name, source.exclude)
    }
    if not parquet or remote.is_http(origin):
        return
    with remote.reaching(origin):
        search = _Search(origin, tree)
        tables: dict[_Table, dict[str, str]] = {}
        for name, location in parquet.items():
            if within := search.table_of(location):
                tables.setdefault(within[0], {})[name] = within[1]
        for table, paths in tables.items():
            shown = search.store.unstrip_protocol(table.folder) if remote.is_url(origin) else table.folder
            if table.kind != "Delta":
                raise UserError(
                    f"{min(paths)} belongs to the {table.kind} table {shown}, whose files also hold deleted and "
                    "outdated rows. Export the table to a folder of plain Parquet files, and read that"
                )
            present = delta.present_files(search.store, table.folder, shown)
            _check_none_is_missing(search.names_of(table, present), tree, source, shown)
            for name, path in paths.items():
                if path not in present:
                    del tree.files[name]
                    tree.skipped[name] = "not in the present version of its Delta table"
                elif present[path].has_deleted_rows:
                    raise UserError(
                        f"{name} has rows that the Delta table {shown} marks as deleted in a deletion vector, which "
                        "is not read. Rewrite such files with `REORG TABLE ... APPLY (PURGE)`"
                    )
                else:
                    tree.partitions[name] = present[path].partition


def _check_none_is_missing(expected: list[str], tree: FileTree, source: Reading, table: str) -> None:
    for name in expected:
        is_wanted = names.matches(tree.pattern, name.split("/")) and not names.why_excluded(name, source.exclude)
        if is_wanted and not tree.named and name not in tree.files:
            raise UserError(
                f"{name} is in the log of the Delta table {table}, but is not there. "
                "If the table is being written or copied, run again once that is done"
            )


class _Search:
    """Looks for the table above a file, and asks about each folder once."""

    def __init__(self, origin: str, tree: FileTree) -> None:
        self._tree, self._is_local = tree, not remote.is_url(origin)
        self.store = remote.connect("/" if self._is_local else origin)[0]
        self._least_depth = _HUB_DEPTH if origin.startswith("hf://") else 0 if "::" in origin else 1
        self._tables: dict[str, _Table | None] = {}
        self._real_folder = functools.cache(os.path.realpath)

    def table_of(self, location: str) -> tuple[_Table, str] | None:
        """The table that a file belongs to, and the file's path within it."""
        ways = [location]
        if self._is_local:
            folder, base = os.path.split(location)
            ways = [os.path.join(self._real_folder(folder), base), os.path.abspath(location)]
            # A link may lead into a table; or the table may consist of links, as a snapshot of the hub does.
            ways += [os.path.realpath(location)] if os.path.islink(location) else []
        for way in ways:
            if table := self._table_over(posixpath.dirname(way)):
                return table, way.removeprefix(table.folder).lstrip("/")
        return None

    def names_of(self, table: _Table, paths: Iterable[str]) -> list[str]:
        """The names in the source of those of a table's files that lie below the start of the search."""
        root = os.path.realpath(self._tree.root) if self._is_local else self._tree.root
        prefix = posixpath.join(root, "")
        locations = (posixpath.join(table.folder, path) for path in paths)
        return [location.removeprefix(prefix) for location in locations if location.startswith(prefix)]

    def _table_over(self, folder: str) -> _Table | None:
        if folder not in self._tables:
            kind = next(
                (kind for kind, log in _LOGS.items() if self._holds(posixpath.join(folder, log[0]), log[1])), ""
            )
            parent = posixpath.dirname(folder)
            is_top = parent == folder or sum(map(bool, parent.split("/"))) < self._least_depth
            self._tables[folder] = _Table(kind, folder) if kind else None if is_top else self._table_over(parent)
        return self._tables[folder]

    def _holds(self, folder: str, file: re.Pattern[str]) -> bool:
        was_listed = not (self._is_local or self._tree.named) and folder.startswith(f"{self._tree.root}/")
        if was_listed and folder not in self._tree.folders:
            return False
        try:
            is_folder = os.path.isdir(folder) if self._is_local else self.store.info(folder)["type"] == "directory"
        except (FileNotFoundError, PermissionError):  # A key may be valid for the source's own folder alone.
            return False
        paths = self.store.ls(folder, detail=False) if is_folder else []
        return any(file.fullmatch(posixpath.basename(path)) for path in paths)
