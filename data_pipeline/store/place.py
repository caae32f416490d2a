"""A file or folder in the output, on disk or in object storage. A file appears whole or not at all."""

import mmap
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from data_pipeline.errors import UserError


@dataclass(frozen=True)
class Place:
    fs: AbstractFileSystem
    path: str
    staging: Path | None = None
    """The local folder in which files are written before they appear. None: this place is read-only."""

    def __truediv__(self, name: str) -> "Place":
        return replace(self, path=f"{self.path}/{name}")

    def with_suffix(self, suffix: str) -> "Place":
        """Appended, not swapped: a Megatron prefix may hold dots."""
        return replace(self, path=self.path + suffix)

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def size(self) -> int | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError), self._explained("read"):
            return int(self.fs.size(self.path))
        return None

    def is_folder(self) -> bool:
        with self._explained("read"):
            return bool(self.fs.isdir(self.path))

    def names(self) -> list[str]:
        """What is directly in this folder."""
        with suppress(FileNotFoundError), self._explained("list"):
            paths = os.listdir(self.path) if self.is_local else self.fs.ls(self.path, detail=False)
            return sorted(path.rpartition("/")[2] for path in paths if path.rstrip("/") != self.path)
        return []

    def files(self) -> dict["Place", int]:
        """This file, or every file below this folder, with its size."""
        with self._explained("list"):
            details = self.fs.find(self.path, detail=True)
        return {replace(self, path=path): info.get("size", 0) for path, info in details.items()}

    def read(self) -> bytes | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError), self._explained("read"):
            return self.fs.cat_file(self.path)
        return None

    def mapped(self) -> bytes | mmap.mmap | None:
        """Like `read`, but a local file stays on its disk."""
        if not (self.is_local and self.size()):
            return self.read()
        with self.open() as stream:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def open(self) -> BinaryIO:
        with self._explained("read"):
            return open(self.path, "rb") if self.is_local else self.fs.open(self.path, "rb")

    def write(self, content: bytes, *, durable: bool = False) -> None:
        with self.writing(durable=durable) as staged:
            staged.write_bytes(content)

    def update(self, content: bytes) -> None:
        """Write a file that users read, unless it holds this already."""
        if self.read() != content:
            self.write(content, durable=True)

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Path]:
        """A local path to write to, which becomes this file if the block succeeds.

        `durable` files survive a power cut. The others are checked when read, and rebuilt.
        """
        with self.scratch() as staged:
            yield staged
            self.take(staged, durable=durable)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An unused local file name, for the length of the block."""
        assert self.staging, f"{self} is read-only"
        if not self.is_local:  # A worker on another machine has no such folder yet.
            self.staging.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.staging.mkdir(exist_ok=True)
        staged = self.staging / uuid.uuid4().hex
        try:
            yield staged
        finally:
            staged.unlink(missing_ok=True)

    def take(self, staged: Path, *, durable: bool) -> None:
        """Make a finished scratch file this file."""
        with self._explained("write"):
            if not self.is_local:
                self.fs.put_file(str(staged), self.path)
                return
            folder = os.path.dirname(self.path)
            os.makedirs(folder, exist_ok=True)
            if durable:
                _flush(staged)
            os.replace(staged, self.path)
            if durable:
                _flush(folder)

    def share(self, original: "Place") -> None:
        """Make this file a copy of another: a hard link where the disk can, and within an object store otherwise."""
        if not self.is_local:
            with self._explained("write"):
                self.fs.cp_file(original.path, self.path)
            return
        with self.writing(durable=True) as staged:
            try:
                os.link(original.path, staged)
            except OSError:
                shutil.copyfile(original.path, staged)

    def move_to(self, target: "Place") -> None:
        """Moves this file. If that is cut short, the file is still here."""
        with self._explained("move"):
            if self.is_local:
                os.makedirs(os.path.dirname(target.path), exist_ok=True)
                os.replace(self.path, target.path)
            else:
                self.fs.cp_file(self.path, target.path)
                self.fs.rm_file(self.path)

    def remove(self) -> None:
        """This file, or this folder and all in it. Names are never taken as patterns."""
        assert self.staging, f"{self} is read-only"
        with suppress(FileNotFoundError), self._explained("remove"):
            if self.is_local:
                self.fs.rm(self.path, recursive=True)
            else:
                for file in self.files():
                    self.fs.rm_file(file.path)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            if verb == "write":
                raise UserError(f"Cannot write {self}: {error}") from error
            raise
        except Exception as error:  # Each object store's client has exceptions of its own.
            raise UserError(f"Cannot {verb} {self}: {getattr(error, 'strerror', None) or error}") from error


def _flush(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
