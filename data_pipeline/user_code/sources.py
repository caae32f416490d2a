"""Finds the code that a user's function consists of, without running any of it.

That is its file, and every local module that is imported from there, directly or not. Installed packages are not part
of it.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint

_INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class UserFunction:
    """It travels to the workers with its code, so they run what was fingerprinted, even without the user's disk."""

    file: Path
    name: str
    project: Path
    """The folder of the settings file, in which it runs."""
    top: Path
    """The folder that holds its file, or the outermost package that the file is in."""
    roots: tuple[Path, ...]
    """The folders in which its imports are looked for."""
    sources: dict[Path, bytes]

    @property
    def label(self) -> str:
        return f"{self.file.name}:{self.name}"

    @property
    def fingerprint(self) -> str:
        """Free of the project's own path, and of the line ends that a checkout may change."""
        names = {path: os.path.relpath(path, _root_of(path, self.roots)) for path in self.sources}
        return fingerprint(
            self.label, [(names[path], code.replace(b"\r\n", b"\n")) for path, code in self.sources.items()]
        )


def read_function(given: str, project: Path, declared: Iterable[Path] = ()) -> UserFunction:
    """`given` is `FILE.py:FUNCTION`, with an absolute path. The Python files among `declared` are part of it too."""
    path, _, name = given.rpartition(":")
    file = Path(path)
    packages = list(
        takewhile(lambda folder: (folder / "__init__.py").is_file() and "." not in folder.name, file.parents)
    )
    top = packages[-1].parent if packages else file.parent
    on_path = (Path(os.path.abspath(entry)) for entry in sys.path if entry)
    roots = tuple(dict.fromkeys([file.parent, top, project, *filter(is_local, on_path)]))
    sources: dict[Path, bytes] = {}
    pending = [
        *(other for other in declared if other.suffix == ".py"),
        *(each / "__init__.py" for each in packages),
        file,
    ]
    while pending:
        if (module := pending.pop()) not in sources:
            sources[module], tree = _parsed(module)
            pending += _imported(tree, module, roots, entry=file)
            if module == file and not _binds(tree, name):
                functions = ", ".join(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
                raise UserError(f"{file} has no function '{name}'; it has: {functions or 'none'}")
    return UserFunction(file, name, project, top, roots, sources)


def is_local(path: Path) -> bool:
    """Whether it is the user's own, and neither Python's nor an installed package's."""
    folders = [Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64", "bin")]
    of_python = any(map(path.is_relative_to, folders))
    return not (of_python or _INSTALLED & set(path.parts) or path.is_relative_to(Path(__file__).parent.parent))


def _root_of(file: Path, roots: tuple[Path, ...]) -> Path:
    return next((root for root in roots if root in file.parents), file.parent)


def _parsed(file: Path) -> tuple[bytes, ast.Module]:
    try:
        return (code := file.read_bytes()), ast.parse(code, str(file))
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{file}, line {getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}") from None


def _binds(tree: ast.Module, name: str) -> bool:
    """Whether the module may have that name. Only running it would tell for sure."""
    for node in ast.walk(tree):
        bound = getattr(node, "asname", None) or getattr(node, "name", None) or getattr(node, "id", None)
        if bound in (name, "*", "__getattr__"):
            return True
    return False


def _imported(tree: ast.Module, file: Path, roots: tuple[Path, ...], *, entry: Path) -> Iterator[Path]:
    """The local files that the module's import statements may run, at whatever depth they stand."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:  # After `from`, each name may be a module of its own.
            parts = [*(package.split(".") if package else []), *alias.name.split(".")]
            files = list(_files_of(parts, tuple(file.parents[level - 1 : level]) if level else roots))
            if level or parts[0] not in sys.stdlib_module_names:
                yield from files
            elif files and files[0] != entry:
                raise UserError(
                    f"{file} imports '{parts[0]}', which is both Python's module and {files[0]}. Rename that."
                )


def _files_of(parts: list[str], roots: tuple[Path, ...]) -> Iterator[Path]:
    """The local files of a dotted name: each package on the way, and the module."""
    for depth in range(1, len(parts) + 1):
        bases = (root.joinpath(*parts[:depth]) for root in roots)
        files = (file for base in bases for file in (base / "__init__.py", base.with_name(f"{base.name}.py")))
        if (first := next(filter(Path.is_file, files), None)) and is_local(first):
            yield first
