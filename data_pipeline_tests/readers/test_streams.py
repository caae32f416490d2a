import bz2
import gzip
import io
import json
import lzma
import os
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers import streams
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import FilePart, read
from data_pipeline_tests.readers.reading import json_lines, rows, source_of, tar_of, texts, write

DOCUMENTS = [f"café {random.Random(number).random()}" for number in range(1000)]
COMPRESSORS = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}
each_compression = pytest.mark.parametrize("ending", COMPRESSORS)


def members(ending):
    data = json_lines(DOCUMENTS)
    return [COMPRESSORS[ending](piece) for piece in (data[:1001], b"", data[1001:])]


@each_compression
def test_every_member_is_read(tmp_path, ending):
    assert texts(write(tmp_path / f"a.jsonl.{ending}", b"".join(members(ending)))) == DOCUMENTS


@each_compression
def test_a_file_cut_short_fails(tmp_path, ending):
    first, _, last = members(ending)
    whole = first + last
    for length in (0, 1, 20, len(first) + 1, len(first) + 3, len(first) + 12, len(whole) // 2, len(whole) - 1):
        with pytest.raises(UserError, match=rf"a\.jsonl\.{ending}: cut short"):
            texts(write(tmp_path / f"a.jsonl.{ending}", whole[:length]))


@each_compression
def test_a_damaged_later_member_fails(tmp_path, ending):
    first, _, last = members(ending)
    with pytest.raises(UserError, match="corrupt"):
        texts(write(tmp_path / f"a.jsonl.{ending}", first + b"?" + last[1:]))


@each_compression
def test_the_content_says_how_a_file_is_compressed(tmp_path, small_limits, ending):
    lines, table, compress = json_lines(DOCUMENTS), io.BytesIO(), COMPRESSORS[ending]
    pq.write_table(pa.table({"text": DOCUMENTS}), table, row_group_size=500)
    files = {
        f"plain.jsonl.{ending}": lines,
        f"pandas.parquet.{ending}": table.getvalue(),
        "unmarked.jsonl": compress(lines),
        "unmarked.parquet": compress(table.getvalue()),
        "unmarked.txt": compress("\n".join(DOCUMENTS).encode()),
        "other.jsonl.gzip": compress(lines),
        f"twice.jsonl.{ending}": gzip.compress(compress(lines)),
    }
    for name, content in files.items():
        assert texts(write(tmp_path / name, content), document_per="line") == DOCUMENTS, name


@each_compression
def test_a_file_without_its_first_byte_is_not_taken_for_plain(tmp_path, ending):
    with pytest.raises(UserError, match="corrupt"):
        texts(write(tmp_path / f"a.txt.{ending}", b"?" + members(ending)[0][1:]))


def zipped():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("a.jsonl", json_lines("a"))
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt.gz", b"<html>Too many requests</html>", "not compressed, but text that starts with '<html>Too"),
        ("a.csv.zst", b"id,text\n1,one\n", "take the last ending off"),
        ("a.jsonl", zipped(), "a zip archive"),
        ("a.jsonl", tar_of({"a.jsonl": json_lines("a")}), "a tar archive"),
        ("a.jsonl.xz", lzma.compress(tar_of({"a.jsonl": json_lines("a")})), "a tar archive"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("a.json", b"PAR1\x15\x04", "holds parquet, not json"),
    ],
    ids=range(7),
)
def test_any_other_misnamed_file_is_told_what_it_is(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        texts(write(tmp_path / name, content))


def test_padding_between_xz_members(tmp_path):
    assert texts(write(tmp_path / "a.jsonl.xz", b"\0\0\0\0".join(members("xz")))) == DOCUMENTS


def test_zstd_with_a_long_window(tmp_path):
    compressor = streams.zstd.ZstdCompressor(options={streams.zstd.CompressionParameter.window_log: 28})
    data = compressor.compress(json_lines(DOCUMENTS)) + compressor.flush()
    assert texts(write(tmp_path / "a.jsonl.zst", data)) == DOCUMENTS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252", "UTF-8-SIG"])
def test_encodings_in_every_text_format(tmp_path, small_limits, encoding):
    contents = {
        "a.jsonl": json_lines(DOCUMENTS).decode(),
        "b.json": json.dumps([{"text": text} for text in DOCUMENTS], ensure_ascii=False),
        "c.csv": "\n".join(["text", *DOCUMENTS]),
        "d.txt": "\n".join(DOCUMENTS),
    }
    for name, content in contents.items():
        write(tmp_path / name, content.encode(encoding))
    assert texts(tmp_path, encoding=encoding, document_per="line") == DOCUMENTS * 4


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"text": "é"}\n'), ("a.json", '[{"text": "é"}]'), ("a.csv", "text\né\n"), ("a.txt", "é")],
)
def test_an_undeclared_encoding_yields_no_text_and_names_the_setting(tmp_path, encoding, name, content):
    try:
        found = rows(write(tmp_path / name, content.encode(encoding)))
    except UserError as error:
        assert "`encoding" in str(error)
    else:
        assert "`encoding" in found[0]["problem"] and all(row["text"] is None for row in found)


def test_a_byte_outside_the_declared_encoding_costs_one_record(tmp_path):
    path = write(tmp_path / "a.jsonl", b'{"text": "\xe9"}\n{"text": "\x81"}\n{"text": "b"}\n')
    assert texts(path, encoding="cp1252") == ["é", None, "b"]


@pytest.mark.parametrize(
    ("change", "message"), [(lambda path: os.truncate(path, 28), "ended after 28 of"), (os.remove, "No such file")]
)
def test_a_file_that_shrinks_or_goes_after_listing_fails(tmp_path, change, message):
    source = source_of(write(tmp_path / "a.jsonl", json_lines("abcd")))
    (file,) = list_source(source).files
    change(source.path)
    with pytest.raises(UserError, match=rf"a\.jsonl: .*{message}"):
        next(read(source, FilePart(file)))
