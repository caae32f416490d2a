"""Finding files on a local disk: a file, a folder or a glob.

Links are followed, but no folder is entered twice, and a folder's real name wins over a link to it.
"""

import os
import stat
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from data_pipeline.errors import UserError
from data_pipeline.readers import names, outputs
from data_pipeline.readers.file_tree import Entry, FileTree
from data_pipeline.store.marker import SIGNS


def stamp(status: os.stat_result) -> str:
    # Copying tools restore mtime; nothing restores ctime.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


def find(path: str, *, output: str | None = None, exclude: Sequence[str] = ()) -> FileTree:
    try:
        root, pattern = _fixed_prefix(Path(path))
        real_output = Path(output).resolve() if output else None
        if real_output and root.resolve().is_relative_to(real_output):
            raise UserError(f"{path} lies inside the output folder, which is never read; change `path` or `output`")
        if root.is_dir():
            return _walk(root, pattern, real_output, exclude)
        status = root.stat()
    except OSError as error:
        raise UserError(f"cannot list {error.filename or path}: {error.strerror}") from error
    if pattern or not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is neither a folder nor a regular file")
    return FileTree({root.name: Entry(str(root), status.st_size, stamp(status))}, named=True)


def _fixed_prefix(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Splits off the glob. Whatever exists under exactly the name given is not a pattern."""
    root = Path()
    for depth, part in enumerate(path.parts):
        if not (root / part).exists():
            if names.is_glob(part):
                return root, path.parts[depth:]
            raise UserError(f"{path} does not exist" + (f": {root} has no '{part}'" if root / part != path else ""))
        root /= part
    return root, ()


def _walk(root: Path, pattern: Sequence[str], output: Path | None, exclude: Sequence[str]) -> FileTree:
    tree = FileTree(root=str(root), pattern=pattern)
    real_root = root.resolve()
    entered: dict[Path, str] = {}
    folders = deque([(str(root), "")])
    while folders:
        folder, prefix = folders.popleft()
        real = Path(folder).resolve()
        if output and real.is_relative_to(output):
            continue
        if prefix and real_root.is_relative_to(real):
            tree.skipped[prefix] = "a link back to a folder above it"
            continue
        if real in entered:
            tree.skipped[prefix] = f"the same folder as {entered[real]}"
            continue
        entered[real] = prefix
        with os.scandir(folder) as scan:
            listed = list(scan)
        depth = prefix.count("/")
        if any(e.name in SIGNS for e in listed) and outputs.is_passed_over(LocalFileSystem(), folder, depth, pattern):
            tree.skipped[prefix] = outputs.AN_OUTPUT
            continue
        entries = sorted((entry for entry in listed if not names.is_hidden(entry.name)), key=lambda e: e.name)
        for entry in entries:
            name = prefix + entry.name
            broken = entry.is_symlink() and not os.path.exists(entry.path)
            is_folder = not broken and entry.is_dir()
            if not names.matches(pattern, name.split("/"), folder=is_folder):
                continue
            if (shown := name.encode(errors="surrogateescape").decode(errors="backslashreplace")) != name:
                tree.skipped[shown] = "its name is not valid UTF-8; rename it"
            elif broken:
                tree.skipped[name] = "a broken link"
            elif not is_folder:
                _add_file(tree, name, entry, output)
            elif why := names.why_excluded(name, exclude):
                tree.skipped[f"{name}/"] = why
            elif entry.is_symlink():
                folders.append((entry.path, f"{name}/"))
            else:
                folders.appendleft((entry.path, f"{name}/"))
    return tree


def _add_file(tree: FileTree, name: str, entry: os.DirEntry[str], output: Path | None) -> None:
    if output and entry.is_symlink() and Path(entry.path).resolve().is_relative_to(output):
        return
    try:
        status = entry.stat()
    except FileNotFoundError:
        return  # A copy in progress was renamed between the scan and now.
    if stat.S_ISREG(status.st_mode):
        tree.files[name] = Entry(entry.path, status.st_size, stamp(status))
    else:
        tree.skipped[name] = "not a regular file"
