"""Parquet and Arrow."""

import datetime
import decimal
import gzip
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import split
from data_pipeline_tests.readers.reading import batches, rows, source_of, texts, write


@pytest.fixture(params=["parquet", "arrow file", "arrow stream"])
def save(request, tmp_path):
    def save(columns):
        table = pa.table(columns)
        path = tmp_path / f"a.{request.param.split()[0]}"
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=40)
        else:
            start = pa.ipc.new_file if request.param == "arrow file" else pa.ipc.new_stream
            with start(path, table.schema) as writer:
                writer.write_table(table, max_chunksize=40)
        return path

    return save


def test_rows_survive_any_cut_into_parts_and_batches(save, small_limits):
    documents = ["é" * random.Random(number).choice([0, 1, 10, 50, 400]) for number in range(300)]
    path = save({"id": range(300), "text": documents, "n": [[n] for n in range(300)]})
    assert rows(path) == [
        {"line": None, "id": str(n), "text": text, "meta": {"n": [n]}, "problem": None}
        for n, text in enumerate(documents)
    ]
    for batch in batches(path):
        size = sum(len(text.encode()) for text in batch.table["text"].to_pylist())
        assert len(batch.table) == 1 or (len(batch.table) <= records.BATCH_RECORDS and size <= records.BATCH_BYTES)


def test_parquet_is_split_by_row_group(tmp_path, small_limits):
    pq.write_table(pa.table({"text": [f"{n:600}" for n in range(6)]}), tmp_path / "a.parquet", row_group_size=2)
    source = source_of(tmp_path)
    parts = split(source, list_source(source).files[0])
    assert [(part.start, part.stop) for part in parts] == [(0, 1), (1, 2), (2, None)]


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
    ids=str,
)
def test_every_kind_of_text_column(save, kind):
    assert texts(save({"Text": pa.array(["a", None, "", "é"], kind)})) == ["a", "", "", "é"]


def test_a_column_of_nulls_and_a_table_without_rows(save):
    assert texts(save({"text": pa.nulls(2)})) == ["", ""]
    assert texts(save({"text": pa.array([], pa.string())})) == []


def test_invalid_bytes_cost_only_their_record(save):
    def unchecked(*values):
        return pa.array(values).view(pa.string())

    bad_id = unchecked(b"1", b"2", b"\xff")
    found = rows(save({"text": unchecked(b"a", b"\xff", b"c"), "m": unchecked(b"\xff", b"", b"ok"), "id": bad_id}))
    assert [(row["text"], row["meta"]["m"]) for row in found] == [("a", "\ufffd"), (None, ""), ("c", "ok")]
    assert "invalid UTF-8" in found[1]["problem"] and found[2]["id"] == "\ufffd"


def test_metadata_of_any_type(save):
    columns = {
        "nan": ([float("nan")], None),
        "day": ([datetime.date(2024, 2, 1)], "2024-02-01"),
        "nested": (pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": pa.timestamp("ns")}))), None),
        "price": ([decimal.Decimal("1.50")], "1.50"),
        "bytes": ([b"\xff"], "/w=="),
        "map": (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [["k", 1]]),
        "label": (pa.array(["x"]).dictionary_encode(), "x"),
        "uuid": (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
        "vector": (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), [1, 2]),
        'a "name"': ([True], True),
    }
    expected = {name: value for name, (_, value) in columns.items()}
    expected["nested"] = [{"at": "1970-01-01 00:00:00.000000001"}]
    (row,) = rows(save({"text": ["t"]} | {name: column for name, (column, _) in columns.items()}))
    assert row["meta"] == expected


def test_nested_fields(save):
    path = save({"doc": [{"body": {"text": "a"}, "key": "k", "n": 1}, None]})
    found = rows(path, text_field="doc.body.text", id_field="doc.key")
    assert [(row["text"], row["id"]) for row in found] == [("a", "k"), ("", None)]
    assert found[0]["meta"] == {"doc": {"n": 1}}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"body": ["a"], "doc": [{"n": 1}]}, "no column 'text'; its columns are 'body', 'doc.n'"),
        ({"body": pa.array([], pa.string())}, "no column 'text'"),
        (
            {"text": [1], "n": [2], "doc": [{"body": "a"}]},
            "holds int64, not text; set `text_field` to one of: doc.body$",
        ),
        ({"text": [[1]]}, "not text; .* must first be given"),
    ],
)
def test_a_table_without_text_is_an_error(save, columns, message):
    with pytest.raises(UserError, match=message):
        texts(save(columns))


@pytest.mark.parametrize("large", ["x" * 4097, "x" * 900_000, ["x" * 3000] * 2], ids=["just", "far", "list"])
def test_an_oversized_text_costs_only_its_row(save, small_limits, large):
    small = [[text] if isinstance(large, list) else text for text in ("a", "", "x" * 4096)]
    found = rows(save({"text": [*small[:2], large, small[2]], "id": list("1234")}))
    assert [row["text"] for row in found] == ["a", "", None, "x" * 4096]
    assert found[2]["id"] == "3" and "the limit for one record" in found[2]["problem"]


@pytest.mark.parametrize("kind", [pa.list_(pa.string()), pa.large_list(pa.large_string())], ids=str)
def test_a_list_of_strings_is_one_text(save, small_limits, kind):
    lists = [["a", "é"], None, [], ["b", None, "c"]] * 30
    assert texts(save({"text": pa.array(lists, kind)})) == ["a\né", "", "", "b\n\nc"] * 30
    assert texts(save({"text": pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string(), 2))})) == ["a\nb", "c\nd"]


def test_a_file_cut_short_fails(save):
    path = save({"text": [str(number) for number in range(100)]})
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 8, len(whole) - 1]:
        with pytest.raises(UserError, match=rf"{path.name}: cut short"):
            texts(write(path, whole[:length]))


def test_a_flipped_byte_fails_where_parquet_has_checksums(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"text": ["some words"]})
    pq.write_table(table, path, compression="none", write_page_checksum=True, write_statistics=False)
    with pytest.raises(UserError, match="corrupt"):
        texts(write(path, path.read_bytes().replace(b"words", b"wards")))


def test_a_table_compressed_once_more(save):
    path = save({"text": ["a"]})
    assert texts(write(path.with_name(f"{path.name}.gz"), gzip.compress(path.read_bytes()))) == ["a"]


def test_a_flipped_bit_anywhere_gives_valid_records_or_a_message(save):
    path = save({"id": [1, 2, 3], "text": ["a", "é", "c"], "m": [{"a": ["x"]}] * 3})
    whole, chance = path.read_bytes(), random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        try:
            batches(write(path, bytes(damaged)))
        except UserError as error:
            assert str(error).startswith(path.name)
