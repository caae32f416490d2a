"""Folders written by `save_to_disk`. Their shards are Arrow files, so `datasets` itself is not needed."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers import remote
from data_pipeline.readers.file_tree import FileTree

_SPLITS, _STATE = "dataset_dict.json", "state.json"


def is_saved_dataset(tree: FileTree) -> bool:
    return _SPLITS in tree.files or _STATE in tree.files


def saved_shards(source: Reading, origin: str, tree: FileTree) -> set[str]:
    """The names of the wanted split's shards, all of which are there."""
    if source.name or source.revision:
        raise UserError(f"{origin} was written by `save_to_disk`, so it takes no `name` or `revision`")
    try:
        folder = ""
        if _SPLITS in tree.files:
            folder = choose_split(source, _load(origin, tree, _SPLITS)["splits"]) + "/"
        state = _load(origin, tree, folder + _STATE)
        if not folder and source.split:
            choose_split(source, [state["_split"]] if state.get("_split") else [])
        shards = {folder + shard["filename"] for shard in state["_data_files"]}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{origin} is not a whole `save_to_disk` folder ({remote.describe(error)})") from error
    if missing := sorted(shards - tree.files.keys()):
        raise UserError(f"{origin} lacks {len(missing)} of its {len(shards)} shards, such as {missing[0]}")
    return shards


def choose_split(source: Reading, splits: Collection[str]) -> str:
    wanted = source.split or (next(iter(splits)) if len(splits) == 1 else "train")
    if wanted not in splits:
        fix = f"set `split` to one of: {', '.join(splits)}" if splits else "leave `split` out"
        raise UserError(
            f"{source.dataset} has no split '{wanted}'; {fix}" + ("; for a part, set `limit`" if "[" in wanted else "")
        )
    return wanted


def _load(origin: str, tree: FileTree, name: str) -> Any:
    location = tree.files[name].location
    if not remote.is_url(origin):
        return json.loads(Path(location).read_bytes())
    with remote.reaching(origin):
        content = remote.connect(origin)[0].cat_file(location)
    return json.loads(content)
