"""Builds and opens FAISS indexes of unit vectors, under the L2 metric, which ranks them as the cosine does.

An ordinary IVF index is filled in parts, which are joined on disk, and its lists are memory-mapped when searched. Any
other kind is filled in one part, and held in memory.
"""

import math
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist_sizes

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import offsets_of

EXACT_BELOW = 20_000
MOST_LISTS = 65_536
# FAISS asks for 39 points for each centroid.
POINTS_PER_LIST = 40
LEAST_TRAINING_POINTS = 16_384
EF_SEARCH = 256
_LISTS = struct.Struct("<4sQQ4sQ")
"""How FAISS opens an index's lists: a tag, their number, the bytes of a code, a layout, and how many sizes follow.

Each list's codes and then its ids come after the sizes.
"""

Index = Any


def default_factory(chunks: int) -> str:
    if chunks < EXACT_BELOW:
        return "Flat"
    lists = 2 ** int(math.log2(min(4 * math.sqrt(chunks), chunks / POINTS_PER_LIST, MOST_LISTS)))
    return f"IVF{lists},SQ8"


def new_index(factory: str, width: int) -> Index:
    with _explained(f"retro.index: FAISS cannot make '{factory}' for vectors of {width} numbers"):
        index = faiss.index_factory(width, factory)
    return index if is_mergeable(index) or isinstance(index, faiss.IndexIDMap) else faiss.IndexIDMap(index)


def is_mergeable(index: Index) -> bool:
    """Whether an empty index's file ends with its lists, and filling it would change nothing else but its count."""
    ivf = faiss.try_extract_index_ivf(index)
    if not ivf or isinstance(faiss.downcast_index(ivf), faiss.IndexIVFFlatDedup):  # type: ignore[attr-defined]
        return False
    return faiss.serialize_index(index).tobytes().endswith(_LISTS.pack(b"ilar", ivf.nlist, ivf.code_size, b"sprs", 0))


def list_count(index: Index) -> int | None:
    ivf = faiss.try_extract_index_ivf(index)
    return ivf.nlist if ivf else None


def training_points(index: Index) -> int:
    return 0 if index.is_trained else max(LEAST_TRAINING_POINTS, POINTS_PER_LIST * (list_count(index) or 0))


def train(index: Index, factory: str, sample: np.ndarray, file: Path) -> None:
    if not index.is_trained:
        with _explained(f"retro.index: FAISS cannot train '{factory}' on {len(sample):,} chunks"):
            index.train(sample)
    _write(index, file)


def fill(trained: Path, blocks: Iterable[tuple[np.ndarray, np.ndarray]], file: Path) -> None:
    """Each block is ids and vectors."""
    index = _read(trained)
    for ids, vectors in blocks:
        with _explained("retro.index: FAISS cannot add to this kind of index a block at a time"):
            index.add_with_ids(vectors, ids)
    _write(index, file)


def merge(trained: Path, parts: Sequence[Path], stream: BinaryIO) -> None:
    """Writes an ordinary index file, a list at a time. FAISS's own merging holds all codes, or leaves two files."""
    index = _read(trained)
    if not is_mergeable(index):
        with parts[0].open("rb") as whole:
            return shutil.copyfileobj(whole, stream)
    ivf = faiss.extract_index_ivf(index)
    code, entry = ivf.code_size, ivf.code_size + 8
    offsets = np.stack([offsets_of(_list_sizes(_read(part, faiss.IO_FLAG_MMAP))) for part in parts])
    contents = [np.asarray(np.memmap(part, mode="r")) for part in parts]
    index.ntotal = ivf.ntotal = int(offsets[:, -1].sum())
    stream.write(faiss.serialize_index(index)[: -_LISTS.size].data)
    stream.write(_LISTS.pack(b"ilar", ivf.nlist, code, b"full", ivf.nlist))
    stream.write(np.diff(offsets.sum(axis=0)).astype("<u8").data)
    starts = np.array([[len(content)] for content in contents]) - (offsets[:, -1:] - offsets) * entry
    for number in range(ivf.nlist):
        lists = [
            content[start:stop] for content, (start, stop) in zip(contents, starts[:, number : number + 2], strict=True)
        ]
        stream.writelines(entries[: len(entries) // entry * code].data for entries in lists)
        stream.writelines(entries[len(entries) // entry * code :].data for entries in lists)
    return None


def open_index(file: Path, nprobe: int | None = None) -> Index:
    index = _read(file, faiss.IO_FLAG_MMAP)
    ivf: Any = faiss.try_extract_index_ivf(index)
    if ivf and isinstance(lists := faiss.downcast_InvertedLists(ivf.invlists), faiss.OnDiskInvertedLists):
        lists.prefetch_nthread = 0  # It would read every list twice.
    graph = faiss.downcast_index(ivf.quantizer if ivf else index.index)
    if isinstance(graph, faiss.IndexHNSW):
        graph.hnsw.efSearch = EF_SEARCH
    if nprobe:
        set_nprobe(index, nprobe)
    return index


def set_nprobe(index: Index, nprobe: int) -> None:
    faiss.extract_index_ivf(index).nprobe = nprobe


@contextmanager
def faiss_threads(count: int | None) -> Iterator[None]:
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(count or before)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _list_sizes(index: Index) -> np.ndarray:
    return get_invlist_sizes(faiss.extract_index_ivf(index).invlists)


def _read(file: Path, flags: int = 0) -> Index:
    with _explained(f"Cannot read {file}"):
        return faiss.read_index(str(file), flags)


def _write(index: Index, file: Path) -> None:
    # Through Python's file: FAISS's own only prints a failure to close one.
    with file.open("wb") as stream:
        faiss.write_index(index, faiss.PyCallbackIOWriter(stream.write))  # type: ignore[attr-defined]


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Its message opens with a C++ signature, a file and a line.
        cause = str(error).rpartition("failed: ")[2].rpartition(".cpp:")[2].lstrip("0123456789: ")
        raise UserError(f"{failure}: {cause}") from error
