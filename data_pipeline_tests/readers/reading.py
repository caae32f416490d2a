"""Reads a source as the pipeline does, for tests to compare with what they wrote."""

import io
import json
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from data_pipeline.config.reading import Reading
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import read, split
from data_pipeline.readers.records import RECORDS, Batch


def source_of(where: Path | str | Reading, **settings: Any) -> Reading:
    return where if isinstance(where, Reading) else Reading(path=str(where), **settings)


def batches(where: Path | str | Reading, **settings: Any) -> list[Batch]:
    source = source_of(where, **settings)
    found = [b for file in list_source(source).files for part in split(source, file) for b in read(source, part)]
    for batch in found:
        assert batch.table.schema == RECORDS
        batch.table.validate(full=True)
    return found


def rows(where: Path | str | Reading, **settings: Any) -> list[dict[str, Any]]:
    """Every record, with `meta` parsed and `line` counted from the start of the first file."""
    found, before = [], 0
    for batch in batches(where, **settings):
        for row in batch.table.to_pylist():
            found.append(row | {"line": row["line"] and row["line"] + before, "meta": json.loads(row["meta"] or "{}")})
        before += batch.lines
    return found


def texts(where: Path | str | Reading, **settings: Any) -> list[str | None]:
    return [row["text"] for row in rows(where, **settings)]


def write(path: Path, content: bytes | str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar_of(members: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def json_lines(documents: Iterable[str]) -> bytes:
    return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents).encode()
