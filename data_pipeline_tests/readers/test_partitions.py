"""Keys in the names of folders, and tables that have a log."""

import datetime
import json
import shutil
import sys

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.megatron_tools.inputs import parts_of
from data_pipeline.readers.listing import is_unchanged, list_source
from data_pipeline_tests.readers.reading import json_lines, rows, source_of, texts, write

TABLE = pa.table(
    {
        "text": ["a", "b", "c", "deleted", "e"],
        "score": [1, -3, None, 1, 1],
        "site": ["007", "a b/é%20", "x", "007", "y"],
    }
)


def by_text(records):
    return sorted(records, key=lambda record: record["text"])


def whole(where, **settings):
    return by_text({"text": row["text"]} | row["meta"] for row in rows(where, **settings))


@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv"])
def test_keys_in_folder_names_are_fields_as_in_pyarrow(tmp_path, kind):
    ds.write_dataset(TABLE, tmp_path, format=kind, partitioning=["score", "site"], partitioning_flavor="hive")
    expected = ds.dataset(tmp_path, format=kind, partitioning="hive").to_table().to_pylist()
    assert whole(tmp_path) == whole(tmp_path / "score=*") == by_text(expected) == TABLE.to_pylist()


def test_a_records_own_fields_win(tmp_path):
    write(tmp_path / "n=1/id=7/text=x/a=b.jsonl", '{"text": "a", "n": 1e400, "id": "own"}\n{"text": "b", "m": 2}')
    found = [(row["text"], row["id"], row["meta"]) for row in rows(tmp_path)]
    assert found == [("a", "own", {"n": None}), ("b", "7", {"m": 2, "n": 1})]


def test_a_file_changes_with_the_type_of_its_keys(tmp_path):
    source = source_of(write(tmp_path / "n=01/a.jsonl", json_lines("a")).parent.parent)
    (before,) = list_source(source).files
    assert is_unchanged(source, before) and whole(source) == [{"text": "a", "n": 1}]
    write(tmp_path / "n=other/a.jsonl", json_lines("b"))
    assert list_source(source).files[0].stamp != before.stamp and whole(source)[0] == {"text": "a", "n": "01"}


@pytest.fixture
def table(tmp_path):
    """A Delta table with a checkpoint, a feed of changes, and a deleted row that is still in its files."""
    folder = tmp_path / "lake/table"
    dated = TABLE.append_column("day", [[datetime.date(2024, 2, 1)] * len(TABLE)])
    options = {"partition_by": ["score", "site", "day"], "configuration": {"delta.enableChangeDataFeed": "true"}}
    write_deltalake(folder, dated[:1], **options)
    write_deltalake(folder, dated, mode="overwrite")
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).delete("text = 'deleted'")
    return folder


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_delta_table_is_read_through_its_log_from_any_path(table, request, is_remote):
    expected = by_text(
        row | {"day": "2024-02-01"} for row in DeltaTable(table).to_pyarrow_dataset().to_table().to_pylist()
    )
    root = str(table.parent)
    if is_remote:
        root = f"{request.getfixturevalue('s3_bucket')}/lake"
        fsspec.filesystem("s3").put(str(table.parent), root, recursive=True)
    assert len(expected) == 4
    assert whole(root) == whole(f"{root}/table") == whole(f"{root}/table/**/*.parquet") == expected
    assert whole(f"{root}/table/score=1") == [row for row in expected if row["score"] == 1]
    assert whole(f"{root}/table", exclude="score=1") == [row for row in expected if row["score"] != 1]
    source = source_of(f"{root}/table/score=1/site=007")
    listing = list_source(source)
    assert is_unchanged(source, listing.files[0]) and len(listing.skipped) == 2
    with pytest.raises(UserError, match="not in the present version"):
        texts(f"{source.path}/{min(listing.skipped)}")


def test_links_into_a_delta_table(table, tmp_path):
    (tmp_path / "files").mkdir()
    for file in table.glob("score=1/**/*.parquet"):
        (tmp_path / "files" / file.name).symlink_to(file)
    (tmp_path / "folder").symlink_to(table / "score=1")
    assert sorted(texts(tmp_path / "files")) == sorted(texts(tmp_path / "folder")) == ["a", "e"]


def test_datasets_and_preprocess_follow_the_log_too(tmp_path):
    for text in "ab", "c", "d":
        write_deltalake(tmp_path, pa.table({"text": list(text)}), mode="append")
    DeltaTable(tmp_path).delete("text = 'a'")
    present = sorted(DeltaTable(tmp_path).file_uris())
    assert sorted(part.file.location for part in parts_of(source_of(tmp_path))) == present
    assert sorted(texts(Reading(dataset=str(tmp_path)))) == ["b", "c", "d"]


def test_a_file_that_the_log_names_must_be_there(table):
    shutil.rmtree(table / "score=-3")
    with pytest.raises(UserError, match=r"score=-3/.* is in the log .* but is not there"):
        texts(table)
    assert sorted(texts(table / "score=1")) == ["a", "e"]


def commit(folder, *actions):
    write(folder / f"_delta_log/{1:020}.json", "\n".join(map(json.dumps, actions)))


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path):
    write_deltalake(tmp_path, TABLE, configuration={"delta.enableDeletionVectors": "true"})
    assert texts(tmp_path) == TABLE["text"].to_pylist()
    (file,) = tmp_path.glob("*.parquet")
    entry = {"path": file.name, "partitionValues": {}, "size": file.stat().st_size, "dataChange": True}
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 34, "cardinality": 1}
    commit(tmp_path, {"remove": entry}, {"add": entry | {"modificationTime": 1, "deletionVector": vector}})
    with pytest.raises(UserError, match=r"deletion vector.*PURGE"):
        texts(tmp_path)


def test_other_delta_tables_that_cannot_be_read_rightly(tmp_path, monkeypatch):
    write_deltalake(tmp_path / "mapped", TABLE, configuration={"delta.columnMapping.mode": "name"})
    for name in "clone", "newer", "broken":
        write_deltalake(tmp_path / name, TABLE)
    entry = {"path": "file:///other/a.parquet", "partitionValues": {}, "size": 1, "modificationTime": 1}
    commit(tmp_path / "clone", {"add": entry | {"dataChange": True}})
    features = {"readerFeatures": ["unheardOf"], "writerFeatures": ["unheardOf"]}
    commit(tmp_path / "newer", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    write(tmp_path / f"broken/_delta_log/{0:020}.json", '{"add": ')
    causes = {
        "mapped": "column mapping",
        "clone": "another table",
        "newer": "unheardOf",
        "broken": "cannot read the log",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            texts(tmp_path / name)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UserError, match=r'pip install "\.\[delta\]"'):
        texts(tmp_path / "mapped")


@pytest.mark.parametrize(
    ("kind", "sign"),
    [
        ("Iceberg", "metadata/v2.metadata.json"),
        ("Iceberg", "metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "schema/schema-0"),
    ],
)
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_other_tables_with_a_log_are_refused(tmp_path, kind, sign, scheme):
    pq.write_table(TABLE, write(tmp_path / "table/data/a.parquet", ""))
    pq.write_table(TABLE, write(tmp_path / "plain/a.parquet", ""))
    write(tmp_path / "table" / sign, "{}")
    write(tmp_path / "metadata/crawl.metadata.json", "{}")
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        fsspec.filesystem("memory").pipe_file(str(file), file.read_bytes())
    for path in "", "table", "table/data", "table/data/*.parquet", "table/data/a.parquet":
        with pytest.raises(UserError, match=f"a.parquet belongs to the {kind} table {scheme}{tmp_path}/table,"):
            texts(f"{scheme}{tmp_path}/{path}")
    assert texts(f"{scheme}{tmp_path}", exclude=["table", "metadata"]) == TABLE["text"].to_pylist()
