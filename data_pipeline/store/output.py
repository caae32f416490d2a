"""Opens the output folder: for reading by anyone, or for writing by one process at a time for each source.

Locks belong to the operating system, so a killed run leaves none. For an output in object storage they are kept on
the local machine, and so guard against runs on that machine only.
"""

import fcntl
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import fsspec
from filelock import FileLock, Timeout

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint, is_fingerprint
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)

# Long enough to outlast another process's `is_claimed`.
PATIENCE_SECONDS = 1


def open_output(url: str) -> Place:
    """Read-only."""
    try:
        fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open the output {url}: {error}") from None
    return Place(fs, path.rstrip("/"))


@contextmanager
def claim(url: str, owner: str, *, wait: bool = False, alone: bool = False) -> Iterator[Place]:
    """The output, writable, for the one process that works on `owner`, such as a source or the blend.

    `alone` also keeps out every other owner, for work on the files that they all share.
    """
    root = open_output(url)
    staging, lock = _staging_and_lock(root, owner)
    with ExitStack() as stack:
        try:
            staging.parent.mkdir(parents=True, exist_ok=True, mode=0o777 if root.is_local else 0o700)
            stack.enter_context(_locked(lock, owner, wait))
            everyone = stack.enter_context((staging.parent / "_everyone.lock").open("a+"))
            fcntl.flock(everyone, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            shutil.rmtree(staging, ignore_errors=True)  # What a killed run left.
            staging.mkdir(exist_ok=True)
        except (Timeout, BlockingIOError):
            what = "in" if alone else f"on '{owner}' in"
            raise UserError(
                f"Another run is working {what} {root}. Wait for it to end, or stop it; its work is kept."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {error.filename or lock}: {error.strerror}") from None
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        yield replace(root, staging=staging)


def _locked(file: Path, owner: str, wait: bool) -> AbstractContextManager[object]:
    try:
        return FileLock(file).acquire(PATIENCE_SECONDS)
    except Timeout:
        if not wait:
            raise
    log.info("Waiting for the run that is working on %s", owner.lstrip("_"))
    return FileLock(file).acquire()


def witness(root: Place) -> str:
    """A new file in a claimed output on a disk. A machine that sees it sees this very folder, not one of its name."""
    if not (root.is_local and root.staging):
        return str(root)
    (file := root.staging / f"shared-{uuid.uuid4().hex[:8]}").touch()
    return str(file)


def is_claimed(url: str, owner: str) -> bool:
    staging, lock = _staging_and_lock(open_output(url), owner)
    if not staging.exists():
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def was_abandoned(url: str, owner: str) -> bool:
    """Whether the last process to claim `owner` was killed."""
    return _staging_and_lock(open_output(url), owner)[0].exists() and not is_claimed(url, owner)


def all_but(folder: Place, used: Container[str]) -> list[Place]:
    """What is named by a fingerprint other than these. Anything else was not put there by the pipeline."""
    stems = {name: name.partition(".")[0] for name in folder.names()}
    return [folder / name for name, stem in stems.items() if is_fingerprint(stem) and stem not in used]


def _staging_and_lock(root: Place, owner: str) -> tuple[Path, Path]:
    """Each has an ending of its own, so that the folder of `web.lock` is not the lock of `web`."""
    folder = Path(root.path, ".staging")  # On the output's own disk, so that publishing is a rename.
    if not root.is_local:
        folder = Path(tempfile.gettempdir(), f"data-pipeline-{os.getuid()}-{fingerprint(str(root))}")
    return folder / f"{owner}.files", folder / f"{owner}.lock"
