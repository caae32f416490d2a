"""Sources of several shapes and formats. Most are stretches of real text, cut at random, so none is a duplicate."""

import re
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.texts import texts_of

LONGEST = 8_000_000


@dataclass(frozen=True)
class Shape:
    files: int
    documents: int
    """In each file."""
    size: int
    """A document's median, in characters."""
    ending: str = ".jsonl"
    text: str = "any"
    """Or `chinese`, the corpus's documents in that script; or `code`, whole files of the installed packages."""


SHAPES = {
    "Tiny": Shape(1, 100, 2_500),
    "Mixed text": Shape(2, 25_000, 2_500),
    "Short documents": Shape(2, 750_000, 60),
    "Huge documents": Shape(2, 25, 3_000_000),
    "Chinese": Shape(2, 25_000, 900, text="chinese"),
    "Code": Shape(2, 6_000, 0, text="code"),
    "Parquet": Shape(2, 25_000, 2_500, ".parquet"),
    "One gzip file": Shape(1, 50_000, 2_500, ".jsonl.gz"),
    "One zstd file": Shape(1, 50_000, 2_500, ".jsonl.zst"),
    "Small files": Shape(10_000, 3, 2_500),
}


def write_source(corpus: str, shape: Shape, folder: Path) -> str:
    """Returns its size, in words."""
    folder.mkdir(parents=True)
    texts = _code() if shape.text == "code" else _stretches(_joined(corpus, shape.text), shape.size)
    size = count = 0
    for number in range(shape.files):
        own = list(islice(texts, shape.documents))
        _write(folder / f"{number:05}{shape.ending}", own)
        size, count = size + sum(len(text.encode()) for text in own), count + len(own)
    return f"{size / 1e6:,.{int(size < 1e6)}f} MB, {count:,} documents"


@cache
def _joined(corpus: str, kind: str) -> str:
    texts: Iterable[str] = texts_of(corpus)
    if kind == "chinese":
        texts = (text for text in texts if len(re.findall("[\u4e00-\u9fff]", text)) > len(text) / 2)
    if not (joined := "\n".join(texts)):
        raise SystemExit(f"{corpus} has no {kind} text.")
    return joined


def _stretches(text: str, size: int) -> Iterator[str]:
    chance, count = np.random.default_rng(0), 0
    while True:
        sizes = np.minimum(chance.lognormal(np.log(size), 1, 1000).astype(int) + 1, min(len(text) // 2, LONGEST))
        for start, length in zip(chance.integers(len(text) - sizes).tolist(), sizes.tolist(), strict=True):
            yield f"{text[start : start + length]} {(count := count + 1)}"


def _code() -> Iterator[str]:
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    return iter(dict.fromkeys(text for file in files if (text := file.read_text(errors="replace")).strip()))


def _write(file: Path, texts: list[str]) -> None:
    ids = [f"{file.name[:5]}-{row}" for row in range(len(texts))]
    if file.suffix == ".parquet":
        return pq.write_table(pa.table({"id": ids, "text": texts}), file)
    with pa.output_stream(file) as stream:  # It compresses by the ending.
        stream.write(
            msgspec.json.Encoder().encode_lines([{"id": i, "text": t} for i, t in zip(ids, texts, strict=True)])
        )
    return None
