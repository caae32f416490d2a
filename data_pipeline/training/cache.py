"""A local folder of files named by what they were made from. Of the ranks that share it, one makes each file."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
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
    """The `count` arrays that `make` returns. From a cache they are memory-mapped, so that ranks share one copy.

    The file ends with their digest, so one that a power cut or a disk has damaged is made again.
    """
    if cache is None:
        return make()
    file = Path(cache, f"{name}.arrays").expanduser()
    if arrays := _intact(file, count):
        return arrays
    with locked(cache, file.name) as place:
        if arrays := _intact(file, count):  # Another rank held the lock.
            return arrays
        arrays = make()
        with place.writing() as staged, pa.OSFile(str(staged), "wb") as stream:
            for array in (*arrays, _digest(arrays)):
                pa.ipc.write_tensor(pa.Tensor.from_numpy(array), stream)
        return _mapped(file, count)


def _mapped(file: Path, count: int) -> Arrays:
    """Unlike NumPy's, Arrow's maps keep no file open, of which a large blend would run out."""
    with pa.memory_map(str(file)) as stream:
        return tuple(pa.ipc.read_tensor(stream).to_numpy() for _ in range(count))


def _intact(file: Path, count: int) -> Arrays | None:
    with suppress(OSError, pa.ArrowException):
        *arrays, digest = _mapped(file, count + 1)
        if np.array_equal(digest, _digest(arrays)):
            return tuple(arrays)
    return None


def _digest(arrays: Sequence[np.ndarray]) -> np.ndarray:
    digest = xxhash.xxh3_128(str([(array.dtype.str, array.shape) for array in arrays]).encode())
    for array in arrays:
        digest.update(array.ravel().data)
    return np.frombuffer(digest.digest(), np.uint8)
