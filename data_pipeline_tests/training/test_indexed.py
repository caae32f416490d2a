import pickle
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
from torch.utils.data import DataLoader

from data_pipeline.errors import UserError
from data_pipeline.training import IndexedDataset, build_gpt_datasets
from data_pipeline_tests.training.files import EOD, indexed_dataset, items, write_documents, write_lengths

DOCUMENTS = [[[1, 2], [3]], [], [[4, 5, 6, 7], [], [8]]]
SEQUENCES = [sequence for document in DOCUMENTS for sequence in document]


def listed(arrays):
    return [array.tolist() for array in arrays]


def check_reads(data):
    assert listed(data) == SEQUENCES and data[-1].tolist() == [8] and data[np.int32(1)].tolist() == [3]
    for which in (slice(None), slice(1, 4), slice(3, 4), slice(2, 2), slice(-2, 99), slice(None, None, -2)):
        assert listed(data[which]) == SEQUENCES[which]
    assert [listed(data.document(number)) for number in (0, 1, -1)] == DOCUMENTS
    assert data.get(2, 1, 2).tolist() == [5, 6] and data.get(2, offset=3).tolist() == [7]
    for wrong in (lambda: data[5], lambda: data.get(0, 1, 2), lambda: data.get(2, -1), lambda: data.document(3)):
        with pytest.raises(IndexError):
            wrong()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.int64, np.float32])
def test_reads_what_megatron_wrote(tmp_path, dtype):
    data = IndexedDataset(Path(write_documents(tmp_path / "v1.2", DOCUMENTS, dtype)))
    check_reads(data)
    theirs = indexed_dataset.IndexedDataset(data.prefix)
    assert data[0].dtype == dtype and not data[0].flags.writeable and data.sequence_modes is None
    assert data.sequence_lengths.tolist() == theirs.sequence_lengths.tolist()
    assert data.document_indices.tolist() == theirs.document_indices.tolist()


def test_modes(tmp_path):
    prefix = write_documents(tmp_path / "both", [[[1, 2], [3]], [[4], [5, 6]]], np.int32, modes=[[0, 1], [0, 1]])
    data = IndexedDataset(prefix, multimodal=True)
    assert [(tokens.tolist(), mode) for tokens, mode in data] == [([1, 2], 0), ([3], 1), ([4], 0), ([5, 6], 1)]
    assert [listed(part) for part in data.document(1)] == [[[4], [5, 6]], [0, 1]]
    assert IndexedDataset(prefix)[1].tolist() == [3]
    with pytest.raises(UserError, match="images"):
        build_gpt_datasets(prefix, sequence_length=2, eod=EOD)
    with pytest.raises(UserError, match="no modes"):
        IndexedDataset(write_documents(tmp_path / "text", DOCUMENTS), multimodal=True)


def test_a_dataset_without_tokens(tmp_path):
    assert listed(IndexedDataset(write_documents(tmp_path / "none", []))) == []
    assert listed(IndexedDataset(write_documents(tmp_path / "empty", [[[]]]))) == [[]]


@pytest.mark.parametrize(
    ("suffix", "change", "cause"),
    [
        (".bin", lambda content: content[:-2], "a.bin has 14 bytes, and its index calls for 16"),
        (".idx", lambda content: content[:-3], "a.idx is damaged: it has"),
        (".idx", lambda content: b"PAR1" + content, "not a Megatron index"),
        (".idx", lambda content: b"", "not a Megatron index"),
        (".bin", None, "a.bin is missing"),
    ],
)
def test_a_cut_or_foreign_file(tmp_path, suffix, change, cause):
    file = Path(write_documents(tmp_path / "a", DOCUMENTS) + suffix)
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(UserError, match=cause):
        IndexedDataset(tmp_path / "a")


def test_a_worker_is_sent_the_path_alone(tmp_path, monkeypatch):
    write_lengths(tmp_path / "a", [5000] * 10)
    monkeypatch.chdir(tmp_path)
    data = IndexedDataset("a")
    monkeypatch.chdir("/")
    assert len(sent := pickle.dumps(data)) < 1000
    assert listed(pickle.loads(sent)) == listed(data)


@pytest.mark.filterwarnings("ignore:.*(fork|writable)")
def test_object_storage(tmp_path, s3_bucket, monkeypatch):
    def upload(prefix):
        for suffix in (".bin", ".idx"):
            store.put_file(prefix + suffix, url + suffix)
        return prefix

    store, url, cache = fsspec.filesystem("s3"), f"{s3_bucket}/a", tmp_path / "cache"
    with pytest.raises(UserError, match=r"a\.idx is missing"):
        IndexedDataset(url, cache=cache)
    upload(write_documents(tmp_path / "a", DOCUMENTS))
    check_reads(data := IndexedDataset(url, cache=cache))
    for start in ("fork", "spawn"):  # A fork server would have an earlier test's environment.
        loader = DataLoader(data, batch_size=None, num_workers=1, timeout=60, multiprocessing_context=start)
        assert listed(loader) == SEQUENCES

    (copy,) = cache.glob("*.idx")
    fetched = copy.stat().st_ino
    check_reads(IndexedDataset(url, cache=cache))
    assert copy.stat().st_ino == fetched
    copy.write_bytes(b"cut")
    check_reads(IndexedDataset(url, cache=cache))

    # Both files keep their sizes.
    local = upload(write_documents(tmp_path / "b", [[[1], [2, 3]], [], [[4], [5, 6], [7, 8]]]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    data = IndexedDataset(url, cache=cache)
    assert listed(data) == listed(IndexedDataset(local))
    remote, near = (build_gpt_datasets(at, sequence_length=2, eod=EOD, split="1")[0] for at in (url, local))
    assert items(remote) == items(near) and len(near) == 3
    store.pipe_file(url + ".bin", b"12")
    with pytest.raises(UserError, match=r"a\.bin was cut"):
        data[:]


def test_a_small_job_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from data_pipeline.training import *\n"
        "build_gpt_datasets([1, sys.argv[1]], sequence_length=4, eod=0, samples=(99, 0, 0))[0].windows([0])\n"
        "print({'dagster', 'megatron', 'numba', 'torch', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_lengths(tmp_path / "a", [9, 9])]
    assert subprocess.check_output(command, text=True) == "set()\n"
