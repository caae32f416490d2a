import json

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.output import claim, is_claimed
from data_pipeline.store.tables import is_intact, read_table, write_table


class Counts(msgspec.Struct):
    kept: int


@pytest.fixture
def root(tmp_path):
    with claim(str(tmp_path), "web") as root:
        yield root


def test_a_failed_write_leaves_the_old_file_and_nothing_else(root):
    (root / "a").write(b"old")
    with pytest.raises(RuntimeError), (root / "a").writing() as staged:
        staged.write_bytes(b"half")
        raise RuntimeError
    assert ((root / "a").read(), list(root.staging.iterdir())) == (b"old", [])


def test_one_owner_at_a_time(root):
    assert is_claimed(root.path, "web") and not is_claimed(root.path, "code")
    with pytest.raises(UserError, match="Another run is working on 'web'"), claim(root.path, "web"):
        pass


def test_removal_takes_names_literally(tmp_path):
    for name in ("a1", "a[1]"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    with claim(str(tmp_path / "a[1]"), "web") as root:
        (root / "file").remove()
    assert (tmp_path / "a1/file").exists() and not (tmp_path / "a[1]/file").exists()


def test_an_altered_manifest_counts_as_missing(root):
    save_manifest(root / "m.json", Counts(10))
    assert load_manifest(root / "m.json", Counts) == Counts(10)
    (root / "m.json").write((root / "m.json").read().replace(b'"kept": 10', b'"kept": 11'))
    assert load_manifest(root / "m.json", Counts) is None


def test_a_newer_format_is_refused(root):
    content = {"format_version": 99, "kept": 1}
    (root / "m.json").write(json.dumps(content | {"checksum": fingerprint(content)}).encode())
    with pytest.raises(UserError, match="Upgrade"):
        load_manifest(root / "m.json", Counts)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_no_flipped_bit_changes_a_table_unnoticed(root, compression):
    table = pa.table({"length": np.arange(20, dtype=np.int32), "text": [None, *(f"text {n}" for n in range(19))]})
    place = root / "t.parquet"
    write_table(place, table, compression=compression)
    sound = place.read()
    for at in range(len(sound)):
        for bit in (1, 2, 16):
            place.write(sound[:at] + bytes([sound[at] ^ bit]) + sound[at + 1 :])
            try:
                assert read_table(place, table.column_names).equals(table), at
            except DamagedFile:
                assert not is_intact(place), at
