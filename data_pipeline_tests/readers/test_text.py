"""Plain text and WET."""

import gzip

import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import FilePart, read, split
from data_pipeline_tests.readers.reading import batches, rows, source_of, texts, write

TEXT = "\n  one é\ntwo \x0c\u2028 too\n \n\nthree\n"


@pytest.mark.parametrize("save", [str, "\ufeff{}".format, *(lambda t, e=e: t.replace("\n", e) for e in ("\r\n", "\r"))])
@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (None, [(1, TEXT)]),
        ("line", [(2, "  one é"), (3, "two \x0c\u2028 too"), (6, "three")]),
        ("paragraph", [(2, "  one é\ntwo \x0c\u2028 too"), (6, "three")]),
    ],
)
def test_documents_and_their_lines(tmp_path, save, unit, expected):
    path = write(tmp_path / "a.txt", save(TEXT))
    assert [(row["line"], row["text"]) for row in rows(path, document_per=unit)] == expected
    assert sum(batch.lines for batch in batches(path, document_per=unit)) == 6


def test_paragraphs_are_whole_across_batches(tmp_path, small_limits):
    paragraphs = ["\n".join([f"paragraph {number}"] * number) for number in range(1, 60)]
    content = "\n\n".join(paragraphs)
    found = rows(write(tmp_path / "a.txt", content), document_per="paragraph")
    assert [row["text"] for row in found] == paragraphs
    assert [row["line"] for row in found] == [content.split("\n").index(f"paragraph {n}") + 1 for n in range(1, 60)]


def test_lines_are_read_in_parts_with_the_batches_of_one_pass(tmp_path, small_limits):
    lines = ["é" * (number * 37 % 700) for number in range(100)]
    source = source_of(write(tmp_path / "a.txt", "\ufeff" + "\r\n".join(lines)), document_per="line")
    (file,) = list_source(source).files
    assert len(split(source, file)) > 10 and batches(source) == list(read(source, FilePart(file)))
    assert [(row["line"], row["text"]) for row in rows(source)] == [own for own in enumerate(lines, 1) if own[1]]


def test_the_halves_of_a_character_on_two_lines_are_not_text(tmp_path):
    assert texts(write(tmp_path / "a.txt", b"a\xc3\n\xa9b\nc"), document_per="line") == [None, None, "c"]


def test_a_bad_line_costs_only_itself(tmp_path):
    assert texts(write(tmp_path / "a.txt", b"a\n\xff\n\0\0\nb"), document_per="line") == ["a", None, None, "b"]


@pytest.mark.parametrize("unit", ["file", "paragraph"])
def test_a_document_past_the_limit_names_the_setting(tmp_path, small_limits, unit):
    (row,) = rows(write(tmp_path / "a.txt", "line\n" * 1000), document_per=unit)
    assert row["text"] is None and "`document_per`" in row["problem"]


def warc(body, kind="conversion", number=0):
    headers = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://example.org/{number}\r\n"
    return (
        f"{headers}WARC-Record-ID: <urn:{number}>\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"
    )


def test_wet_pages(tmp_path):
    bodies = ["é\n\nWARC/1.0\r\n\r\n".encode(), b"", b"\xff", b"last\n"]
    entries = [warc(b"about", "warcinfo"), *(warc(body, number=number) for number, body in enumerate(bodies))]
    found = rows(write(tmp_path / "a.warc.wet.gz", b"".join(map(gzip.compress, entries))))
    assert [row["text"] for row in found] == [bodies[0].decode(), "", None, "last\n"]
    assert (found[3]["id"], found[3]["meta"]) == ("<urn:3>", {"url": "http://example.org/3"}) and found[2]["problem"]


def test_a_wet_record_cut_anywhere_fails(tmp_path):
    record = warc(b"some text")
    for length in range(1, len(record) - 4):
        with pytest.raises(UserError, match=r"a\.wet: cut short"):
            texts(write(tmp_path / "a.wet", record + record[:length]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (warc(b"<html>", "response"), "it is a WARC file"),
        (warc(b"text").replace(b"Length: 4", b"Length: 2"), "stated length"),
        (warc(b"text").replace(b"Length: 4", b"Length: 99999999999"), "stated length"),
    ],
)
def test_wet_faults(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        texts(write(tmp_path / "a.wet", content))
