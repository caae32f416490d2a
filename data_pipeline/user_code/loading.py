"""Imports a user's function in a worker, from the code that came with it rather than from the disk."""

import contextlib
import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.user_code.sources import UserFunction, is_local

PACKAGE = "user_functions"
"""The function's file is imported as a part of this, so that it may have any name, even `signal.py`."""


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
        self.function, self.modules = function, set[str]()
        packages = function.file.parent.relative_to(function.top).parts
        self.entry = ".".join([PACKAGE, *packages, function.file.stem.replace(".", "_")])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        function, leaf = self.function, name.rpartition(".")[2]
        if name in sys.stdlib_module_names:
            return None
        folders = [function.top] if name == PACKAGE else [Path(root, leaf) for root in path or function.roots]
        files = [file for folder in folders for file in (folder / "__init__.py", folder.with_name(f"{leaf}.py"))]
        for file in [function.file] if name == self.entry else [] if name == PACKAGE else files:
            if file in function.sources:
                self.modules.add(name)
                return spec_from_file_location(name, file, loader=_Loader(file, function.sources[file]))
        for folder in folders:  # One without `__init__.py` is a package too, unless a real one has its name.
            if any(folder in file.parents for file in function.sources) and (path or not _is_installed(name)):
                self.modules.add(name)
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(folder)]
                return spec
        return None


_finder: _Finder | None = None


@contextlib.contextmanager
def loaded(function: UserFunction) -> Iterator[Callable[[Any], Any]]:
    """Within the block, the working folder is the project's, if this machine has it."""
    global _finder
    if not _finder or _finder.function != function:
        for name in _finder.modules if _finder else ():
            sys.modules.pop(name, None)
        _finder = _Finder(function)
    executed, start_method = _files_executed(), multiprocessing.get_start_method(allow_none=True)
    executed.clear()
    with contextlib.ExitStack() as stack:
        sys.meta_path.insert(0, _finder)
        stack.callback(sys.meta_path.remove, _finder)
        # A process that the function starts can find these modules only by inheriting them.
        multiprocessing.set_start_method("fork", force=True)
        stack.callback(multiprocessing.set_start_method, start_method, force=True)
        if function.project.is_dir():
            stack.enter_context(contextlib.chdir(function.project))
        yield getattr(importlib.import_module(_finder.entry), function.name)
        _refuse_unwatched_code(function, executed)


def _is_installed(name: str) -> bool:
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin)


@cache
def _files_executed() -> set[str]:
    """From now on, this set gets the file of every module that is run, however it was found."""
    files: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            files.add(getattr(arguments[0], "co_filename", ""))

    sys.addaudithook(note)
    return files


def _refuse_unwatched_code(function: UserFunction, executed: set[str]) -> None:
    """Editing a module that was not fingerprinted would leave the function's stored results standing."""
    for file in sorted(Path(os.path.abspath(name)) for name in executed if name.endswith(".py")):
        is_generated = any(part.startswith((".cache", "torchinductor")) for part in file.parts)
        if file not in function.sources and file.is_file() and is_local(file) and not is_generated:
            for name, module in list(sys.modules.items()):  # So that another task finds it out too.
                if os.path.abspath(getattr(module, "__dict__", {}).get("__file__") or "") == str(file):
                    del sys.modules[name]
            for name in _finder.modules if _finder else ():
                sys.modules.pop(name, None)
            raise UserError(
                f"{function.label} imports {file} by way of sys.path or importlib, so an edit to that would go "
                "unnoticed. Import it with a plain `import`, or list it or its folder under the signal's `files`."
            )
