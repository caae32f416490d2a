"""`search`."""

import json
from dataclasses import asdict
from pathlib import Path

from data_pipeline.cli.terminal import say, showing_progress
from data_pipeline.config.load import load_settings
from data_pipeline.errors import file_and_line
from data_pipeline.stages.retro.search import search


def show_nearest(config: Path, text: str, *, count: int, as_json: bool) -> None:
    with showing_progress():
        hits = search(load_settings(config), text, count)
    if as_json:
        print(json.dumps([asdict(hit) for hit in hits], indent=2))
        return
    for hit in hits:
        where = f"{hit.source}: {file_and_line(hit.file, hit.row, hit.line)}"
        say(f"{hit.cosine:.3f}  {where} (document {hit.document}, from token {hit.offset})")
        say(f"       {' '.join(hit.text.split())}\n")
