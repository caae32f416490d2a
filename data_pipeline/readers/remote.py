"""Finding files behind an fsspec URL. Every answer comes from the store, never from a listing cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import fsspec

from data_pipeline.errors import UserError, how_to_install
from data_pipeline.readers import names
from data_pipeline.readers.found import Entry, Found

_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "Content-MD5", "blob_id", "sha", "CRC")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "modify", "created")


def is_url(location: str) -> bool:
    return re.match(r"([\w+]+::)*[\w+]+://", location) is not None and not location.startswith("file://")


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def connect(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The store behind a URL, and the path within it."""
    try:
        return fsspec.core.url_to_fs(url, use_listings_cache=False, **(_http_options() if is_http(url) else {}))
    except ImportError as error:
        fix = how_to_install("s3") if re.search(r"\bs3a?://", url) else error
        raise UserError(f"{url} needs a package that is not installed: {fix}") from error


def describe(error: BaseException) -> str:
    """An error as one line. A redirect may have put a signed URL into it, so queries are cut out."""
    text = re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", " ".join(str(error).split()))
    return text[:400] or type(error).__name__


def find(url: str, *, output: str | None = None) -> Found:
    with reaching(url):
        store, path = connect(url)
        store.invalidate_cache()  # For the backends that keep a cache whatever they are told.
        if is_http(url):
            _refuse_index(url)
        if info := _file_info(store, path):
            return Found({path.rpartition("/")[2]: _entry(path, info)}, named=True)
        root, pattern = _fixed_prefix(store, path.rstrip("/"))
        listed = store.find(root, detail=True)
        if not listed and not store.exists(root):
            raise FileNotFoundError(url)
        same_store = output and fsspec.utils.get_protocol(output) == fsspec.utils.get_protocol(url)
        output_prefix = connect(output)[1].rstrip("/") + "/" if output and same_store else None
    found = Found()
    for key, info in listed.items():
        name = key.removeprefix(root).removeprefix("/")
        parts = name.split("/")
        # Consoles make a folder by storing an empty key that ends in a slash.
        if info["type"] == "directory" or not parts[-1] or (output_prefix and key.startswith(output_prefix)):
            continue
        if names.matches(pattern, parts) and not any(map(names.is_hidden, parts)):
            found.files[name] = _entry(key, info)
    return found


def has_stamp(url: str, location: str, stamp: str) -> bool:
    with reaching(url):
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


def _http_options() -> dict[str, Any]:
    import aiohttp

    # The default gives a whole request five minutes, however large the file.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300)
    return {"client_kwargs": {"timeout": timeout, **fsspec.config.conf.get("http", {}).get("client_kwargs", {})}}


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


def _entry(location: str, info: dict[str, Any]) -> Entry:
    size = info.get("size") or 0
    version = next((info[key] for key in _CONTENT_KEYS + _TIME_KEYS if info.get(key)), None)
    if isinstance(version, datetime):  # Some backends give a number in a listing and a date for one file.
        version = version.timestamp()
    if not version:
        raise UserError(
            f"{location} comes with neither an ETag nor a modification time, so a change to it would go unnoticed. "
            "Download it, and give the local path."
        )
    return Entry(location, size, f"{size}-{version}")
