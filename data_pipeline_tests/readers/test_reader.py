"""What holds for every format alike."""

import gzip
import json
import threading
import tracemalloc

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import FilePart, read, split
from data_pipeline_tests.readers.reading import json_lines, rows, source_of, texts, write
from data_pipeline_tests.readers.test_text import warc

DOCUMENTS = [f"document {number}" for number in range(100)]


@pytest.fixture
def mixed(tmp_path):
    table = pa.table({"text": DOCUMENTS})
    write(tmp_path / "a.jsonl", json_lines(DOCUMENTS))
    write(tmp_path / "b/c.jsonl.gz", gzip.compress(json_lines(DOCUMENTS)))
    write(tmp_path / "b/d.json", json.dumps(table.to_pylist()))
    write(tmp_path / "b/e/f.tsv", "\n".join(["text", *DOCUMENTS]))
    write(tmp_path / "g.txt", "\n\n".join(DOCUMENTS))
    write(tmp_path / "h.wet", b"".join(warc(text.encode()) for text in DOCUMENTS))
    pq.write_table(table, tmp_path / "i.parquet", row_group_size=30)
    with pa.ipc.new_stream(tmp_path / "j.arrow", table.schema) as writer:
        writer.write_table(table)
    return tmp_path


def test_a_folder_of_mixed_formats(mixed):
    assert texts(mixed, document_per="line", limit=1) == DOCUMENTS * 8


@pytest.mark.parametrize("unit", ["file", "line", "paragraph"])
def test_skipping_resumes_at_the_same_batch(mixed, small_limits, unit):
    source = source_of(mixed, document_per=unit)
    for file in list_source(source).files:
        for part in split(source, file):
            whole = list(read(source, part))
            sent = msgspec.json.decode(msgspec.json.encode(part), type=FilePart)
            for skip in (1, 3, len(whole)):
                assert list(read(source, sent, skip=skip)) == whole[skip:]


def test_reading_ahead_shows_no_fault_early_and_leaves_no_thread(tmp_path, small_limits):
    many = [f"{number:100}" for number in range(3000)]
    source = source_of(write(tmp_path / "a.jsonl.gz", gzip.compress(json_lines(many), 0) + b"?" * 9))
    part, threads, found = FilePart(list_source(source).files[0]), threading.active_count(), []
    with pytest.raises(UserError, match=r"a\.jsonl\.gz: cut short"):
        for batch in read(source, part):
            assert threading.active_count() == threads + 1
            found += batch.table["text"].to_pylist()
    assert len(found) > 80 and found == many[: len(found)]
    next(read(source, part))
    assert threading.active_count() == threads


def with_a_large_record(kind, size):
    """A file's name, its bytes and its settings. It has the records `a`, one of `size` bytes, and `b`."""
    large = b"x" * size
    return {
        "jsonl": lambda: ("a.jsonl", b'{"text": "a"}\n{"text": "%s"}\n{"text": "b"}' % large, {}),
        "json": lambda: ("a.json", b'[{"text": "a"}, {"text": "%s"}, {"text": "b"}]' % large, {}),
        "csv": lambda: ("a.csv", b'text\na\n"%s"\nb' % large, {}),
        "line": lambda: ("a.txt", b"a\n%s\nb" % large, {"document_per": "line"}),
        "paragraph": lambda: ("a.txt", b"a\n\nfirst\n%s\nlast\n\nb" % large, {"document_per": "paragraph"}),
        "lines": lambda: (
            "a.txt",
            b"a\n\n%s\nb" % ((b"x" * 999 + b"\n") * (size // 1000)),
            {"document_per": "paragraph"},
        ),
        "wet": lambda: ("a.wet", warc(b"a") + warc(large) + warc(b"b"), {}),
    }[kind]()


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "line", "paragraph", "lines", "wet"])
def test_an_oversized_record_is_set_aside_in_bounded_memory(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(records, "MAX_DOCUMENT_BYTES", 1 << 20)
    monkeypatch.setattr(records, "BATCH_BYTES", 1 << 19)
    name, content, settings = with_a_large_record(kind, 30 << 20)
    path = write(tmp_path / name, content)
    tracemalloc.start()
    try:
        found = rows(path, **settings)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert [row["text"] for row in found] == ["a", None, "b"]
    assert found[1]["problem"].startswith("more than 1 MiB") and "xxx" in found[1]["problem"]


def test_small_files_are_split_without_being_opened(mixed):
    source = source_of(mixed)
    for file in list_source(source).files:
        (mixed / file.name).unlink()
        assert split(source, file) == [FilePart(file)]
