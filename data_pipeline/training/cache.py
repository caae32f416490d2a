"""A local folder of files named by what they were made from. Of the ranks that share it, one makes each file."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from fsspec.implementations.local import LocalFileSystem

from data_pipeline.errors import UserError
from data_pipeline.store.place import Place

Folder = str | os.PathLike[str]
Arrays = tuple[np.ndarray, ...]


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "data-pipeline")


@contextmanager
def locked(cache: Folder, name: str) -> Iterator[Place]:
    folder = Path(cache).expanduser().absolute()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{name}.lock"))
        except OSError as error:
            raise UserError(f"Cannot write to the cache {folder}: {error.strerror}. Give another `cache`.") from None
        yield Place(LocalFileSystem(), str(folder / name), folder)


def cached(cache: Folder | None, name: str, count: int, make: Callable[[], Arrays]) -> Arrays:
    """The `count` arrays that `make` returns. From a cache they are memory-mapped, so that ranks share one copy."""
    if cache is None:
        return make()

    def load() -> Arrays:
        files = (Path(cache, f"{name}.{number}.npy").expanduser() for number in range(count))
        return tuple(np.asarray(np.load(file, mmap_mode="r")) for file in files)

    with suppress(OSError, ValueError, EOFError):
        return load()
    with locked(cache, name) as place:
        with suppress(OSError, ValueError, EOFError):  # Another rank may have held the lock.
            return load()
        for number, array in enumerate(make()):
            with place.with_suffix(f".{number}.npy").writing(durable=True) as staged, staged.open("wb") as stream:
                np.save(stream, array)
    return load()
