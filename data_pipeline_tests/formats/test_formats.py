import io
import struct
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.formats import megatron
from data_pipeline.formats.megatron import IndexWriter, parse_index, read_sequences
from data_pipeline.formats.ragged import Ragged

documents = st.lists(st.lists(st.integers(0, 65_000), min_size=1, max_size=40), min_size=1, max_size=30)


def index_bytes(dtype, lengths):
    with IndexWriter(dtype, None) as index:
        for piece in np.array_split(lengths, 3):
            index.add(piece)
        index.write(stream := io.BytesIO())
    return stream.getvalue()


@given(documents, st.sampled_from([np.uint16, np.int32]))
def test_the_bytes_are_megatrons(tmp_path, monkeypatch, sequences, dtype):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
    builder = IndexedDatasetBuilder(str(tmp_path / "a.bin"), dtype)
    for ids in sequences:
        builder.add_document(np.array(ids), [len(ids)])
    builder.finalize(str(tmp_path / "a.idx"))

    ragged = Ragged.from_lists(sequences, dtype)
    theirs = (tmp_path / "a.idx").read_bytes()
    assert index_bytes(dtype, ragged.lengths) == theirs
    monkeypatch.setattr(megatron, "READ_BYTES", 64)
    monkeypatch.setattr(megatron, "BLOCK_ROWS", 7)
    with (tmp_path / "a.bin").open("rb") as stream:
        runs = list(read_sequences(stream, parse_index(theirs)))
    assert [run[row].tolist() for run in runs for row in range(len(run))] == sequences


def test_offsets_pass_two_to_the_31():
    content = index_bytes("int32", np.full(3, 2**30, np.int32))
    assert struct.unpack_from("<3q", content, 34 + 4 * 3) == (0, 2**32, 2**33)
    assert parse_index(content).bin_size == 3 * 2**32


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b"PK" + b[2:], lambda b: b[:50] + b"\x07" + b[51:]])
def test_a_broken_index_is_refused(damage):
    with pytest.raises(ValueError):
        parse_index(damage(index_bytes("uint16", np.array([2, 1]))))
