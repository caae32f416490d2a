"""`merge`: the indexed datasets of a folder as one, in the order of their names."""

import logging
import shutil
from bisect import bisect_right

import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.formats.megatron import BLOCK_ROWS, READ_BYTES, Index, IndexWriter, open_index
from data_pipeline.megatron_tools.output import WrittenDataset, check_outputs, new_dataset, workspace
from data_pipeline.progress import track
from data_pipeline.readers.names import is_hidden
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)


def merge(folder: str, prefix: str, *, multimodal: bool = False) -> WrittenDataset:
    parts = _prefixes(open_output(folder))
    advice = f"It is itself one of the datasets in {folder}: delete it, or write to another folder."
    check_outputs([prefix], (f"{part}.bin" for part in parts), advice)
    dtype = open_index(parts[0]).dtype
    total = sum(_checked(part, dtype, multimodal).bin_size for part in parts)
    with (
        workspace(prefix) as work,
        new_dataset(work, prefix, dtype) as merged,
        track("merging", total, "bytes") as meter,
    ):
        for part in parts:
            index = _checked(part, dtype, multimodal)
            with part.with_suffix(".bin").open() as stream:
                shutil.copyfileobj(stream, merged.tokens, READ_BYTES)
            merged.write_behind()
            _append(merged.index, index)
            meter.advance(index.bin_size)
    return WrittenDataset.of(prefix, merged.index)


def _prefixes(folder: Place) -> list[Place]:
    if not folder.fs.isdir(folder.path):
        raise UserError(f"--input: {folder} is not a folder.")
    stems = set()
    for name in folder.names():
        if is_hidden(name) or folder.fs.isdir((folder / name).path):
            continue
        if name.endswith((".bin", ".idx")):
            stems.add(name.rpartition(".")[0])
        else:
            log.warning("skipped %s: neither a .bin nor an .idx file", name)
    if not stems:
        raise UserError(f"--input: {folder} holds no .bin and .idx files.")
    return [folder / stem for stem in sorted(stems)]


def _checked(part: Place, dtype: np.dtype, multimodal: bool) -> Index:
    index = open_index(part)
    if index.dtype != dtype:
        raise UserError(f"{part} holds {index.dtype} ids, and the datasets before it {dtype}.")
    if len(index.lengths) and multimodal != (index.modes is not None):
        advice = "is not multimodal; leave out" if multimodal else "is multimodal; give"
        raise UserError(f"{part} {advice} --multimodal.")
    return index


def _append(writer: IndexWriter, index: Index) -> None:
    ends, done = index.documents[1:], 0
    for at in range(0, max(len(index.lengths), 1), BLOCK_ROWS):
        rows, stop = slice(at, at + BLOCK_ROWS), bisect_right(ends, at + BLOCK_ROWS)
        writer.add(index.lengths[rows], ends[done:stop] - at, None if index.modes is None else index.modes[rows])
        done = stop
