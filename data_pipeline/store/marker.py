"""Tells a pipeline's output folder from any other, whichever project wrote it."""

from fnmatch import fnmatchcase

from fsspec import AbstractFileSystem

MARKER = "_output.json"
"""The file at the top of every output folder, except those that release 0.3.0 and earlier wrote."""

SIGNS = frozenset({MARKER, "_models", ".staging", "report.html"})
"""A folder that holds none of these names is not an output, so a caller who has listed it need not ask."""


def is_output(fs: AbstractFileSystem, path: str) -> bool:
    """Whether `path` is the top of an output folder. An ordinary folder is not listed, however much it holds."""
    path = path.rstrip("/")
    return (
        fs.isfile(f"{path}/{MARKER}")
        or _holds(fs, f"{path}/_models", "pin-*.json")
        or _holds(fs, f"{path}/.staging", "*.lock")
        or (fs.isfile(f"{path}/report.html") and _has_a_published_source(fs, path))
    )


def _holds(fs: AbstractFileSystem, folder: str, pattern: str) -> bool:
    # `fs.glob` would take brackets in the folder's own name for a pattern.
    paths = fs.ls(folder, detail=False) if fs.isdir(folder) else []
    return any(fnmatchcase(path.rpartition("/")[2], pattern) for path in paths)


def _has_a_published_source(fs: AbstractFileSystem, path: str) -> bool:
    folders = (entry["name"].rstrip("/") for entry in fs.ls(path, detail=True) if entry["type"] == "directory")
    return any(fs.isfile(f"{folder}/current.json") for folder in folders)
