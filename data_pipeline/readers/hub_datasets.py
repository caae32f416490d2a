"""What `datasets.load_dataset` reads, on the hub or in a local folder. Importing this is slow.

The library says which files make up a split. Those in a format of our own go to our readers, which account for bad
lines and can start anywhere; the library streams the rest, and any that the dataset's card gives reading options for.
"""

import copy
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import datasets
import fsspec
import huggingface_hub
import pyarrow as pa

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import names, remote, streams
from data_pipeline.readers.delta import LOG
from data_pipeline.readers.file_tree import Entry, FileTree, RawFile
from data_pipeline.readers.saved_datasets import choose_split

_OUR_FORMATS = ("json", "csv", "parquet", "arrow", "text")
# These builders' files are each a table of their own. Others, like images with one file of captions, go together.
_SHARDED = (*_OUR_FORMATS, "webdataset", "xml", "hdf5", "conll")
_NOT_OPTIONS = ("name", "version", "data_dir", "data_files", "description", "features")
_PIECE_ROWS = 64
_END_OF_TAR = bytes(1024)


def list_dataset(source: Reading, origin: str, on_disk: FileTree | None) -> tuple[list[RawFile], dict[str, str]]:
    """The split's files, and the skipped ones. `on_disk` is what a local folder holds, and None for the hub."""
    if on_disk and source.revision:
        raise UserError(f"{origin} is a local folder, so it takes no `revision`")
    with _library(f"cannot load the dataset {origin}: "):
        builder = _load_builder(origin, source.name, source.revision)
        by_split = {str(split): list(paths) for split, paths in builder.config.data_files.items()}
        split = choose_split(source, by_split)
        root = builder.base_path if on_disk is None else os.path.realpath(origin)
        tree = on_disk or _on_hub(builder, [path for paths in by_split.values() for path in paths])
    chosen = {path.removeprefix(f"{root}/") for path in by_split[split]}
    if outside := [name for name in chosen if name.startswith("/") or "://" in name]:
        raise UserError(f"the card of {origin} names a file outside the dataset, {outside[0]}; give that as a `path`")
    skipped = dict(tree.skipped)
    for name in chosen - tree.files.keys():
        if any(map(names.is_hidden, name.split("/"))):
            skipped[name] = "hidden, though the dataset's card names it; rename it"
    for name in tree.files:
        why = names.why_excluded(name, source.exclude) or names.why_not_data(name, tree.files)
        if why or name not in chosen:
            skipped[name] = why or f"not in split '{split}' of configuration '{builder.config.name}'"
    entries = {name: entry for name, entry in sorted(tree.files.items()) if name not in skipped}
    options = _options(builder)
    if builder.name in _SHARDED:
        return [_shard(source, name, entry, options, on_disk is None) for name, entry in entries.items()], skipped
    if unwanted := sorted(chosen - entries.keys()):
        raise UserError(f"{origin} is read as a whole, so {unwanted[0]} cannot be left out; move it away")
    stamp = _digest((entries, options)) if on_disk else builder.hash
    return [RawFile(split, sum(entry.size for entry in entries.values()), stamp, "", "datasets")], skipped


def stream_pieces(source: Reading, origin: str, file: RawFile) -> Iterator[pa.RecordBatch]:
    """The rows of a shard, or of the whole split if `file` has no location."""
    if file.name.lower().endswith(".tar"):
        # Python's tarfile takes a cut at or inside a member's header for the end of the archive.
        with streams.open_stored(source, file, random_access=True) as stream:
            if streams.tail(stream, len(_END_OF_TAR)) != _END_OF_TAR:
                raise UserError("cut short: the end-of-archive marker is missing; copy it again, or `exclude` it")
    with _library(""):
        if os.path.isabs(origin):
            builder = _load_builder(origin, source.name, None)
        else:
            builder = copy.deepcopy(_pinned_builder(origin, source.name, file.stamp))
        split = choose_split(source, [str(split) for split in builder.config.data_files])
        if file.location:
            shard = datasets.data_files.DataFilesList([file.location], [()])
            builder.config.data_files = datasets.data_files.DataFilesDict({split: shard})
        rows = builder.as_streaming_dataset(split)
        if isinstance(builder, datasets.ArrowBasedBuilder):
            for table in rows.with_format("arrow").iter(_PIECE_ROWS):
                yield from table.to_batches()
        else:
            # The library's own conversion of such rows to Arrow fails when their keys come in different orders.
            schema, remaining = rows.features.arrow_schema, iter(rows.decode(False))
            while piece := list(islice(remaining, _PIECE_ROWS)):
                yield pa.RecordBatch.from_pylist(piece, schema)


def _load_builder(origin: str, name: str | None, revision: str | None) -> datasets.DatasetBuilder:
    not_a_dataset = UserError(f"'{origin}' is neither a dataset on the hub nor a folder; for files, use `path`")
    if origin in _SHARDED:  # The library would search the working directory.
        raise not_a_dataset
    # Neither the count of downloads nor the dataset viewer has any part in reading the files.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    datasets.disable_progress_bars()
    builder = datasets.load_dataset_builder(origin, name, revision=revision)
    if builder.name == "cache":  # The library's fallback: an earlier download of unknown commit.
        raise ConnectionError("the hub cannot be reached")
    if not os.path.isabs(origin) and not builder.repo_id:
        raise not_a_dataset
    return builder


_pinned_builder = functools.lru_cache(maxsize=4)(_load_builder)


def _on_hub(builder: datasets.DatasetBuilder, paths: list[str]) -> FileTree:
    hub = fsspec.filesystem("hf")
    folders = {path.rpartition("/")[0] for path in paths}
    sizes = {f"hf://{info['name']}": info["size"] for folder in folders for info in hub.ls(folder, detail=True)}
    if any(f"/{LOG}/" in f"{path}/" for path in sizes):
        raise UserError(f"{builder.repo_id} is a Delta table; read it with `path: hf://datasets/{builder.repo_id}`")
    return FileTree(
        {path.removeprefix(f"{builder.base_path}/"): Entry(path, sizes[path], builder.hash) for path in paths}
    )


def _options(builder: datasets.DatasetBuilder) -> dict[str, object]:
    """How the dataset's card wants its files read, where that is not the default."""
    usual = type(builder.config)()
    values = {field.name: getattr(builder.config, field.name) for field in dataclasses.fields(usual)}
    options = {key: value for key, value in values.items() if key not in _NOT_OPTIONS and value != getattr(usual, key)}
    return {} if options == {"sep": "\t"} else options


def _shard(source: Reading, name: str, entry: Entry, options: dict[str, object], pinned: bool) -> RawFile:
    kind: str | None = source.format or (None if options else names.format_of(name))
    if kind:
        return RawFile(name, entry.size, entry.stamp, entry.location, kind)
    # A local card can change while the file does not.
    stamp = entry.stamp if pinned else f"{entry.stamp}+{_digest(options)}"
    return RawFile(name, entry.size, stamp, entry.location, "datasets")


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@contextmanager
def _library(context: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The library and the parsers under it raise anything.
        cause = remote.describe(error)
        fix = "; set `name`" if "Config" in cause else "; set HF_TOKEN" if "authenticated" in cause else ""
        raise UserError(f"{context}{cause}{fix}") from error
