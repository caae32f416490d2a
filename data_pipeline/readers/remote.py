"""Finding files behind an fsspec URL. Every answer comes from the store, never from a listing cache."""

import os
import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import fsspec

from data_pipeline.errors import UserError, how_to_install
from data_pipeline.readers import local, names, outputs, signatures
from data_pipeline.readers.file_tree import Entry, FileTree
from data_pipeline.store.marker import SIGNS

_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "sha", "CRC")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "modify", "created")


def is_url(location: str) -> bool:
    return re.match(r"([\w+]+::)*[\w+]+://", location) is not None and not location.startswith("file://")


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def connect(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The store behind a URL, and the path within it."""
    try:
        return fsspec.core.url_to_fs(url, use_listings_cache=False, **_options(url))
    except ImportError as error:
        fix = how_to_install("s3") if re.search(r"\bs3a?://", url) else error
        raise UserError(f"{url} needs a package that is not installed: {fix}") from error


def describe(error: BaseException) -> str:
    """An error as one line. A redirect may have put a signed URL into it, so queries are cut out."""
    text = re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", " ".join(str(error).split()))
    return text[:400] or type(error).__name__


def find(url: str, *, output: str | None = None) -> FileTree:
    with reaching(url):
        store, path = connect(url)
        store.invalidate_cache()  # For the backends that keep a cache whatever they are told.
        if is_http(url):
            _refuse_index(url)
        # A member's own time says nothing: many programs write the same one into every tar.
        version = _tar_version(url)
        if version:
            _check_whole(store, url)
        if info := _file_info(store, path):
            return FileTree({path.rpartition("/")[2]: _entry(path, info, version)}, named=True)
        root, pattern = _fixed_prefix(store, path.rstrip("/"))
        listed = store.find(root, detail=True)
        if not listed and not store.exists(root):
            raise FileNotFoundError(url)
        same_store = output and fsspec.utils.get_protocol(output) == fsspec.utils.get_protocol(url)
        present = connect(output)[1].rstrip("/") + "/" if output and same_store else None
        keys = {key: _parts(key.removeprefix(root)) for key in listed if not (present and key.startswith(present))}
        passed_over = _outputs(store, root, pattern, keys.values())
    tree = FileTree(root=root, pattern=pattern)
    for key, parts in keys.items():
        folder = posixpath.dirname(key)
        while len(folder) > len(root) and folder not in tree.folders:
            tree.folders.add(folder)
            folder = posixpath.dirname(folder)
        # Consoles make a folder by storing an empty key that ends in a slash.
        if listed[key]["type"] == "directory" or not parts[-1]:
            continue
        if names.matches(pattern, parts) and not any(map(names.is_hidden, parts)):
            name = "/".join(parts)
            if name.startswith(passed_over):
                tree.skipped[next(filter(name.startswith, passed_over))] = outputs.AN_OUTPUT
            else:
                tree.files[name] = _entry(key, listed[key], version)
    return tree


def has_stamp(url: str, location: str, stamp: str) -> bool:
    with reaching(url):
        if version := _tar_version(url):
            return stamp.partition("-")[2] == version
        store = connect(url)[0]
        store.invalidate_cache()
        info = _file_info(store, location)
    return info is not None and _entry(location, info).stamp == stamp


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"{url} does not exist") from error
    except Exception as error:  # Each backend has errors of its own, with no common base.
        fix = "; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL" if url.startswith("s3") else ""
        raise UserError(f"cannot reach {url}: {describe(error)}{fix}") from error


def _options(url: str) -> dict[str, Any]:
    if url.startswith("tar://") and url.lower().endswith(".tgz"):
        return {"tar": {"compression": "gzip"}}
    if not is_http(url):
        return {}
    import aiohttp

    # The default gives a whole request five minutes, however large the file.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300)
    return {"client_kwargs": {"timeout": timeout, **fsspec.config.conf.get("http", {}).get("client_kwargs", {})}}


def _parts(name: str) -> list[str]:
    """The members of a tar that was made of `.` start with that."""
    return name.removeprefix("/").removeprefix("./").split("/")


def _outputs(
    store: fsspec.AbstractFileSystem, root: str, pattern: list[str], files: Iterable[list[str]]
) -> tuple[str, ...]:
    """The output folders to pass over, each as a name that ends in a slash. `files` are the parts of all names."""
    suspects = {tuple(parts[:depth]) for parts in files for depth, part in enumerate(parts) if part in SIGNS}
    return tuple(
        "/".join([*parts, ""])
        for parts in sorted(suspects)
        if outputs.is_passed_over(store, posixpath.join(root, *parts), len(parts), pattern)
    )


def _tar_version(url: str) -> str | None:
    """If the URL leads into a tar, the stamp of that."""
    if not url.startswith("tar://") or not (archive := url.partition("::")[2].removeprefix("file://")):
        return None
    if not is_url(archive):
        return local.stamp(os.stat(archive))
    store, path = connect(archive)
    return _entry(path, store.info(path)).stamp


def _check_whole(store: fsspec.AbstractFileSystem, url: str) -> None:
    try:
        signatures.check_end_of_tar(store.tar)
    except tarfile.ReadError as error:
        raise UserError(f"{url}: the tar is cut short or corrupt ({error}); copy it again") from error


def _refuse_index(url: str) -> None:
    if url.endswith("/") or "*" in url:
        raise UserError(f"{url}: a web server cannot list its files reliably, so `path` must name one file")


def _file_info(store: fsspec.AbstractFileSystem, path: str) -> dict[str, Any] | None:
    try:
        info = store.info(path)
    except FileNotFoundError as error:
        # fsspec reports every HTTP failure as a missing file.
        if is_http(path) and error.__cause__:
            raise ConnectionError(describe(error.__cause__)) from error
        return None
    return info if info["type"] == "file" and not path.endswith("/") else None


def _fixed_prefix(store: fsspec.AbstractFileSystem, path: str) -> tuple[str, list[str]]:
    parts = path.split("/")
    for depth, part in enumerate(parts):
        if names.is_glob(part) and not store.exists("/".join(parts[: depth + 1])):
            return "/".join(parts[:depth]), parts[depth:]
    return path, []


def _entry(location: str, info: dict[str, Any], version: object = None) -> Entry:
    size = info.get("size") or 0
    version = version or next((info[key] for key in _CONTENT_KEYS + _TIME_KEYS if info.get(key)), None)
    if isinstance(version, datetime):  # Some backends give a number in a listing and a date for one file.
        version = version.timestamp()
    if not version:
        raise UserError(
            f"{location} comes with neither an ETag nor a modification time, so a change to it would go unnoticed. "
            "Download it, and give the local path."
        )
    return Entry(location, size, f"{size}-{version}")
