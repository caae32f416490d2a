import os
import subprocess
import sys

import fsspec
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers.listing import Listing, is_unchanged, list_source
from data_pipeline_tests.readers.reading import json_lines, source_of, texts, write

LINE = json_lines(["a"])


def make(root, *names):
    for name in names:
        write(root / name, LINE)


def listed(where, output=None, **settings):
    listing = list_source(source_of(where, **settings), output=output and str(output))
    return [file.name for file in listing.files], listing.skipped


def test_nested_folders_are_listed_in_order_of_name(tmp_path):
    make(tmp_path, "b.JSONL", "a/z/c.json.GZ", "a.b.csv", "_first.jsonl")
    assert listed(tmp_path) == (["_first.jsonl", "a.b.csv", "a/z/c.json.GZ", "b.JSONL"], {})
    listing = list_source(source_of(tmp_path))
    assert msgspec.json.decode(msgspec.json.encode(listing), type=Listing) == listing


def test_hidden_files_and_markers_go_unmentioned(tmp_path):
    make(tmp_path, "a.jsonl", ".DS_Store", "._a.jsonl", ".git/x.json", "_SUCCESS", "__MACOSX/a.jsonl", "~$a.csv")
    make(tmp_path, ".a.jsonl.Xy12ab", "Thumbs.db", ".ipynb_checkpoints/a-checkpoint.jsonl")
    assert listed(tmp_path) == (["a.jsonl"], {})


@pytest.mark.parametrize(
    ("name", "why"),
    [
        *[(name, "half-copied") for name in ("b.jsonl.part", "b.csv.crdownload", "_temporary/0/b.json", "b.TMP")],
        *[(name, "describes") for name in ("README.txt", "sub/LICENSE", "dataset_info.json", "SHA256SUMS.txt")],
        ("a.jsonl~", "backup"),
        ("b.warc.gz", "WET"),
        ("b.tar.gz", "unpack"),
        ("notes.docx", "`format`"),
        ("cache-0123456789abcdef.arrow", "cache"),
    ],
)
def test_any_other_unread_file_is_named(tmp_path, name, why):
    make(tmp_path, "a.jsonl", name)
    files, skipped = listed(tmp_path)
    assert files == ["a.jsonl"] and list(skipped) == [name] and why in skipped[name]


def test_a_download_under_its_final_name_is_not_yet_data(tmp_path):
    make(tmp_path, "a.jsonl", "b.jsonl", "b.jsonl.aria2")
    assert listed(tmp_path)[0] == ["a.jsonl"]


def test_odd_entries_are_named(tmp_path):
    make(tmp_path, "a.jsonl", os.fsdecode(b"caf\xe9.jsonl"))
    os.mkfifo(tmp_path / "pipe.jsonl")
    write(tmp_path / "empty.csv", "")
    files, skipped = listed(tmp_path)
    assert files == ["a.jsonl"] and list(skipped) == ["caf\\xe9.jsonl", "empty.csv", "pipe.jsonl"]


def test_a_file_given_by_name_is_read_whatever_it_is_called(tmp_path):
    assert texts(write(tmp_path / ".hidden/README.txt", "hello")) == ["hello"]


def test_format_covers_unknown_endings_but_not_descriptions(tmp_path):
    make(tmp_path, "part-00000", "README.md")
    assert texts(tmp_path, format="jsonl") == ["a"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jsonl", ["a.jsonl"]),
        ("**/*.jsonl", ["2024/b.jsonl", "2024/deep/c.jsonl", "a.jsonl"]),
        ("202?", ["2024/b.jsonl", "2024/deep/c.jsonl", "2025/d.csv"]),
        ("2024/*/[c-d].*", ["deep/c.jsonl"]),
    ],
)
def test_globs_below_a_folder_with_brackets_in_its_name(tmp_path, pattern, expected):
    root = tmp_path / "raw [v1]"
    make(root, "a.jsonl", "2024/b.jsonl", "2024/deep/c.jsonl", "2025/d.csv")
    assert listed(root / pattern) == (expected, {})


def test_what_exists_is_never_a_glob(tmp_path):
    make(tmp_path, "[ab]/x.jsonl", "a/y.jsonl")
    assert listed(tmp_path / "[ab]")[0] == listed(f"file://{tmp_path}/[ab]")[0] == ["x.jsonl"]


def test_exclude(tmp_path):
    make(tmp_path, "a.jsonl", "x/test-1.jsonl", "old/b.jsonl", "x/y/c.jsonl", "y/d.jsonl")
    files, skipped = listed(tmp_path, exclude=["test-*", "old/", "x/y"])
    assert files == ["a.jsonl", "y/d.jsonl"] and list(skipped) == ["old/", "x/test-1.jsonl", "x/y/"]


def test_the_output_is_never_listed_even_through_links(tmp_path):
    make(tmp_path, "a.jsonl", "out/web/current.json", "outer/b.jsonl")
    (tmp_path / "link").symlink_to(tmp_path / "out/web")
    (tmp_path / "link.json").symlink_to(tmp_path / "out/web/current.json")
    assert listed(tmp_path, tmp_path / "out") == (["a.jsonl", "outer/b.jsonl"], {})
    with pytest.raises(UserError, match="inside the output"):
        listed(tmp_path / "out/web", tmp_path / "out")


@pytest.fixture(params=["disk", "store"])
def place(request, tmp_path):
    """A folder's path or URL, and a function that puts files into it."""
    root = str(tmp_path / "raw [1]") if request.param == "disk" else f"memory://{tmp_path}/raw [1]"

    def put(*names):
        store, path = fsspec.url_to_fs(root)
        for name in names:
            store.makedirs(f"{path}/{name}".rpartition("/")[0], exist_ok=True)
            store.pipe_file(f"{path}/{name}", LINE)

    return root, put


@pytest.mark.parametrize("sign", ["_output.json", "_models/pin-0a.json", ".staging/web.lock", "report.html"])
def test_any_output_is_passed_over_unless_the_path_leads_into_it(place, sign):
    root, put = place
    put("a.jsonl", f"x/old/{sign}", "x/old/web/current.json", "x/old/web/exports/b.jsonl", "x/older/c.jsonl")
    for path in root, f"{root}/**/*.json*":
        files, skipped = listed(path, f"{root}/new")
        assert files == ["a.jsonl", "x/older/c.jsonl"] and list(skipped) == ["x/old/"]
    for path in "x/old/web/exports", "x/old/*/exports/*.jsonl", "*/old/web/exports":
        assert texts(f"{root}/{path}") == ["a"]
    for path in "x/old", "x/old/**/*.json":
        with pytest.raises(UserError, match="old is the output folder of a pipeline"):
            listed(f"{root}/{path}")


def test_a_folder_that_only_resembles_an_output_is_read(place):
    root, put = place
    put("x/report.html", "x/current.json", "x/_models/list.json", "x/.staging/notes")
    assert listed(root)[0] == ["x/_models/list.json", "x/current.json"]


def test_links_are_followed_once(tmp_path):
    make(tmp_path, "raw/z/a.jsonl", "elsewhere/b.jsonl", "sibling.jsonl")
    links = {"alias": "z", "far": "../elsewhere", "z/loop": "..", "up": "..", "gone.jsonl": "x", "self": "self"}
    for name, target in links.items():
        (tmp_path / "raw" / name).symlink_to(target)
    files, skipped = listed(tmp_path / "raw")
    assert files == ["far/b.jsonl", "z/a.jsonl"]
    assert list(skipped) == ["alias/", "gone.jsonl", "self", "up/", "z/loop/"]


@pytest.mark.parametrize(
    ("path", "message"),
    [("nope/x", "does not exist.*has no 'nope'"), ("*.csv", "no file to read"), ("", r"b\.docx: .*`format`")],
)
def test_a_source_without_files_is_an_error(tmp_path, path, message):
    make(tmp_path, "b.docx")
    with pytest.raises(UserError, match=message):
        listed(tmp_path / path)


def test_a_folder_that_may_not_be_listed_is_an_error(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="Permission denied"):
        patch.setattr(os, "scandir", refuse)
        listed(tmp_path)


def test_an_edit_that_keeps_size_and_mtime_is_noticed(tmp_path):
    path = write(tmp_path / "a.jsonl", LINE)
    source = source_of(tmp_path)
    (file,), before = list_source(source).files, path.stat()
    assert is_unchanged(source, file) and list_source(source).files == [file]
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock moves in ticks.
        path.write_bytes(json_lines(["b"]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_unchanged(source, file) and list_source(source).files != [file]
    path.unlink()
    assert not is_unchanged(source, file)


def test_listing_is_light_and_reading_needs_no_pandas(tmp_path):
    for name, content in {"a.jsonl": LINE, "b.csv": "text\nb\n", "c.txt": "c", "d.json": '[{"text": null}]'}.items():
        write(tmp_path / name, content)
    table = pa.table({"id": [1.5, 2], "text": ["e", None], "at": pa.array([1, 2], pa.timestamp("ns", "UTC"))})
    pq.write_table(table, tmp_path / "e.parquet")
    script = f"""
import sys
from data_pipeline.config.reading import Reading
from data_pipeline.readers.listing import list_source
source = Reading(path={str(tmp_path)!r})
files = list_source(source).files
assert not {{"pyarrow", "numpy", "pandas", "datasets"}} & sys.modules.keys()
from data_pipeline.readers.reader import read, split
assert sum(len(b.table) for file in files for part in split(source, file) for b in read(source, part)) == 6
assert not {{"pandas", "datasets"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"encoding": "ansi-ish"}, "unknown encoding"),
        ({"encoding": "base64"}, "unknown encoding"),
        ({"delimiter": "::"}, "one character"),
        ({"split": "train"}, "goes with 'dataset'"),
    ],
)
def test_bad_settings(setting, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        Reading(path="raw", **setting)
