"""Imports a user's function in a worker, from the code that came with it rather than from the disk."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.user_code.sources import UserFunction, is_local

PACKAGE = "user_functions"
"""The folder of the function's file is imported as this, so that the file may have any name, even `signal.py`."""


class _Loader(SourceLoader):
    def __init__(self, path: Path, code: bytes) -> None:
        self._path, self._code = path, code

    def get_filename(self, fullname: str) -> str:
        return str(self._path)

    def get_data(self, path: str) -> bytes:
        return self._code


class _Finder(MetaPathFinder):
    """Keeps its modules between a worker's tasks, so that what they set up when imported is set up once."""

    def __init__(self, function: UserFunction) -> None:
        self.function, self.names = function, set[str]()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        sources, leaf = self.function.sources, name.rpartition(".")[2]
        bases = (
            [self.function.file.parent]
            if name == PACKAGE
            else [Path(root, leaf) for root in path or self.function.roots]
        )
        for file in (file for base in bases for file in (base / "__init__.py", base.with_name(f"{leaf}.py"))):
            if file in sources and name != PACKAGE:
                self.names.add(name)
                return spec_from_file_location(name, file, loader=_Loader(file, sources[file]))
        for base in bases:  # A folder without `__init__.py`, unless a real package has its name.
            if any(base in file.parents for file in sources) and (name == PACKAGE or path or not _is_installed(name)):
                self.names.add(name)
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(base)]
                return spec
        return None


_finder: _Finder | None = None


@contextlib.contextmanager
def loaded(function: UserFunction) -> Iterator[Callable[[Any], Any]]:
    """Within the block, the working folder is the project's, if this machine has it."""
    global _finder
    if not _finder or _finder.function != function:
        for name in _finder.names if _finder else ():
            sys.modules.pop(name, None)
        _finder = _Finder(function)
    before = set(sys.modules)
    sys.meta_path.insert(0, _finder)
    try:
        with contextlib.chdir(function.project) if function.project.is_dir() else contextlib.nullcontext():
            yield getattr(importlib.import_module(f"{PACKAGE}.{function.file.stem}"), function.name)
    finally:
        sys.meta_path.remove(_finder)
    _refuse_hidden_imports(function, set(sys.modules) - before - _finder.names)


def _is_installed(name: str) -> bool:
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin)


def _refuse_hidden_imports(function: UserFunction, names: set[str]) -> None:
    """Editing a module that was not fingerprinted would leave its results standing."""
    for name in sorted(names):
        file = Path(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")
        is_in_project = any(file.absolute().is_relative_to(root) for root in (function.project, function.file.parent))
        if (
            file.suffix == ".py"
            and file.is_file()
            and is_in_project
            and is_local(file.absolute())
            and file.absolute() not in function.declared
        ):
            del sys.modules[name]
            raise UserError(
                f"{function.label} imports {file} by way of sys.path or importlib, so an edit to that would go "
                "unnoticed. Import it with a plain `import`, or list it under the signal's `files`."
            )
