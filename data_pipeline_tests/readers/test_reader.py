"""What holds for every format alike."""

import gzip
import json
import threading

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import Part, read, split
from data_pipeline_tests.readers.reading import json_lines, source_of, texts, write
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
            sent = msgspec.json.decode(msgspec.json.encode(part), type=Part)
            for skip in (1, 3, len(whole)):
                assert list(read(source, sent, skip=skip)) == whole[skip:]


def test_reading_ahead_shows_no_fault_early_and_leaves_no_thread(tmp_path, small_limits):
    source = source_of(write(tmp_path / "a.jsonl.gz", gzip.compress(json_lines(DOCUMENTS) + b"x" * 5000, 0)))
    part, threads, found = Part(list_source(source).files[0]), threading.active_count(), []
    with pytest.raises(UserError, match=r"a\.jsonl\.gz: line 101"):
        for batch in read(source, part):
            assert threading.active_count() == threads + 1
            found += batch.table["text"].to_pylist()
    assert len(found) > 80 and found == DOCUMENTS[: len(found)]
    next(read(source, part))
    assert threading.active_count() == threads


def test_small_files_are_split_without_being_opened(mixed):
    source = source_of(mixed)
    for file in list_source(source).files:
        (mixed / file.name).unlink()
        assert split(source, file) == [Part(file)]
