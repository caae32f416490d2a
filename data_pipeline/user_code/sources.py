"""Finds the code that a user's function consists of, without running any of it.

That is its file, and every local module that is imported from there, directly or not. Installed packages are not part
of it.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
    roots: tuple[Path, ...]
    """The folders in which its imports are looked for."""
    sources: dict[Path, bytes]
    declared: tuple[Path, ...]
    """Further files that it is known to depend on."""

    @property
    def label(self) -> str:
        return f"{self.file.name}:{self.name}"

    @property
    def fingerprint(self) -> str:
        """Free of the project's own path, and of the line ends that a checkout may change."""
        files = sorted(
            (path.parts[-2:] if path.stem == "__init__" else (path.name,), code) for path, code in self.sources.items()
        )
        return fingerprint(self.label, [(name, code.replace(b"\r\n", b"\n")) for name, code in files])


def read_function(given: str, project: Path, declared: Sequence[str] = ()) -> UserFunction:
    """`given` is `FILE.py:FUNCTION`, with an absolute path."""
    path, _, name = given.rpartition(":")
    file = Path(path)
    on_path = (Path(entry).absolute() for entry in sys.path if entry)
    roots = tuple(dict.fromkeys([file.parent, project, *filter(is_local, on_path)]))
    sources: dict[Path, bytes] = {}
    pending = [file]
    while pending:
        if (module := pending.pop()) not in sources:
            sources[module], tree = _parsed(module)
            pending += _imported(tree, module, roots)
            if module == file and not _binds(tree, name):
                functions = ", ".join(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
                raise UserError(f"{file} has no function '{name}'; it has: {functions or 'none'}")
    return UserFunction(file, name, project, roots, sources, tuple(map(Path, declared)))


def is_local(path: Path) -> bool:
    """Whether it is the user's own, and neither Python's nor an installed package's."""
    folders = [Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64", "bin")]
    of_python = any(map(path.is_relative_to, folders))
    return not (of_python or _INSTALLED & set(path.parts) or path.is_relative_to(Path(__file__).parent.parent))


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


def _imported(tree: ast.Module, file: Path, roots: tuple[Path, ...]) -> Iterator[Path]:
    """The local files that the module's import statements may run, at whatever depth they stand."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(alias.name.split("."), roots)
        elif isinstance(node, ast.ImportFrom):
            folders = file.parents[node.level - 1 : node.level] if node.level else roots
            package = node.module.split(".") if node.module else []
            for alias in node.names:  # Each name may be a module of its own.
                yield from _files_of([*package, alias.name], tuple(folders))


def _files_of(parts: list[str], roots: tuple[Path, ...]) -> Iterator[Path]:
    """The local files of a dotted name: each package on the way, and the module."""
    for depth in range(1, len(parts) + 1):
        bases = (root.joinpath(*parts[:depth]) for root in roots)
        files = (file for base in bases for file in (base / "__init__.py", base.with_name(f"{base.name}.py")))
        if (first := next(filter(Path.is_file, files), None)) and is_local(first):
            yield first
