import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from urllib.parse import unquote, urlsplit

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers.listing import is_unchanged, list_source
from data_pipeline_tests.readers.reading import json_lines, rows, texts, write
from data_pipeline_tests.readers.servers import Reply, serve

DOCUMENTS = [f"document {number}" for number in range(30)]


@pytest.fixture(autouse=True)
def offline(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def dataset(path, **settings):
    return Reading(dataset=str(path), **settings)


def card(*configurations):
    return f"---\n{json.dumps({'configs': configurations})}\n---\n"


def by_the_library(path, name=None, split="train", field="text"):
    return [row[field] for row in datasets.load_dataset(str(path), name, split=split, streaming=True)]


def test_saved_splits(tmp_path):
    train, test = (datasets.Dataset.from_dict({"text": part}) for part in (DOCUMENTS, ["held out"]))
    datasets.DatasetDict(train=train, test=test).save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    datasets.load_from_disk(tmp_path)["train"].map(lambda row: {"text": "left in the cache"})
    listing = list_source(dataset(tmp_path))
    assert len(listing.files) == 3 and not listing.pinned and "test/data-00000-of-00001.arrow" in listing.skipped
    assert texts(dataset(tmp_path)) == texts(dataset(tmp_path / "train")) == texts(tmp_path / "train") == DOCUMENTS
    assert texts(dataset(tmp_path, split="test")) == ["held out"]
    with pytest.raises(UserError, match="no split 'dev'; set `split` to one of: train, test"):
        texts(dataset(tmp_path, split="dev"))
    (tmp_path / "train/data-00001-of-00003.arrow").unlink()
    with pytest.raises(UserError, match="lacks 1 of its 3 shards"):
        texts(dataset(tmp_path))


def test_a_saved_dataset_on_s3(s3_bucket):
    datasets.Dataset.from_dict({"text": DOCUMENTS}).save_to_disk(f"{s3_bucket}/saved", num_shards=2)
    assert texts(dataset(f"{s3_bucket}/saved")) == DOCUMENTS


def test_a_folder_of_splits(tmp_path):
    write(tmp_path / "train-0.jsonl", json_lines(DOCUMENTS[:10]))
    write(tmp_path / "train-1.jsonl", json_lines(DOCUMENTS[10:]))
    write(tmp_path / "test.jsonl", json_lines(["held out"]))
    assert texts(dataset(tmp_path)) == by_the_library(tmp_path) == DOCUMENTS
    write(tmp_path / "train-2.jsonl.part", json_lines(["half"]))
    listing = list_source(dataset(tmp_path))
    assert [file.name for file in listing.files] == ["train-0.jsonl", "train-1.jsonl"]
    assert list(listing.skipped) == ["test.jsonl", "train-2.jsonl.part"]
    assert texts(dataset(tmp_path, split="test")) == ["held out"]


def test_configurations(tmp_path):
    for name in "ab":
        pq.write_table(pa.table({"text": [name]}), tmp_path / f"{name}.parquet")
    write(tmp_path / "README.md", card(*({"config_name": name, "data_files": f"{name}.parquet"} for name in "ab")))
    assert texts(dataset(tmp_path, name="b")) == by_the_library(tmp_path, "b") == ["b"]
    for name in (None, "c"):
        with pytest.raises(UserError, match=r"\['a', 'b'\].*set `name`"):
            texts(dataset(tmp_path, name=name))


def test_text_is_cut_into_lines_as_the_library_does(tmp_path):
    write(tmp_path / "a.txt", "\n".join(DOCUMENTS))
    assert texts(dataset(tmp_path)) == by_the_library(tmp_path) == DOCUMENTS


def test_the_cards_options_are_followed_and_a_change_is_noticed(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.json", json.dumps({"x": [{"text": f"{name}x"}], "y": [{"text": f"{name}y"}]}))
    source, stamps = dataset(tmp_path), set()
    for field in "xy":
        write(tmp_path / "README.md", card({"config_name": "default", "data_files": "*.json", "field": field}))
        assert texts(source) == by_the_library(tmp_path) == [f"a{field}", f"b{field}"]
        file = list_source(source).files[0]
        assert is_unchanged(source, file)
        stamps.add(file.stamp)
    assert len(stamps) == 2


def test_formats_that_only_the_library_reads(tmp_path):
    for shard in range(2):
        with tarfile.open(write(tmp_path / f"tar/{shard}.tar", ""), "w") as archive:
            for number in range(15 * shard, 15 * shard + 15):
                member = tarfile.TarInfo(f"{number}.txt")
                member.size = len(DOCUMENTS[number])
                archive.addfile(member, io.BytesIO(DOCUMENTS[number].encode()))
    source = dataset(tmp_path / "tar", text_field="txt", id_field="__key__")
    assert [(row["id"], row["text"]) for row in rows(source)] == [(str(n), text) for n, text in enumerate(DOCUMENTS)]
    os.truncate(tmp_path / "tar/1.tar", 4100)
    with pytest.raises(UserError, match=r"1\.tar: "):
        texts(source)

    with zipfile.ZipFile(write(tmp_path / "zip/data.zip", ""), "w") as archive:
        archive.writestr("a.jsonl", json_lines(DOCUMENTS))
    assert texts(dataset(tmp_path / "zip")) == DOCUMENTS


def test_files_that_only_make_sense_together_are_one_file(tmp_path):
    from PIL import Image

    for name in "ab":
        Image.new("L", (1, 1)).save(tmp_path / f"{name}.png")
    write(tmp_path / "metadata.csv", "file_name,text\na.png,first\nb.png,second\n")
    source = dataset(tmp_path)
    (file,) = list_source(source).files
    assert texts(source) == ["first", "second"] and is_unchanged(source, file)
    write(tmp_path / "metadata.csv", "file_name,text\na.png,other\n")
    assert not is_unchanged(source, file)


def test_a_loading_script_is_never_run(tmp_path):
    write(tmp_path / "corpus/corpus.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="scripts are no longer supported"):
        texts(dataset(tmp_path / "corpus"))
    assert not (tmp_path / "ran").exists()


def test_a_formats_name_is_not_a_dataset():
    with pytest.raises(UserError, match="for files, use `path`"):
        texts(dataset("json"))


class Hub:
    """As much of the hub's protocol as reading takes, for one repository that is pushed to after its first listing."""

    def __init__(self, commits):
        self.commits, self.main, self.requests = commits, next(iter(commits)), []

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(path)
        if path == "/push":
            self.main = list(self.commits)[-1]
            return Reply()
        if "/datasets/us/corpus" not in path:
            return Reply(status=404, headers={"X-Error-Code": "RepoNotFound"})
        action, revision, name = [*path.partition("us/corpus/")[2].split("/", 2), "", ""][:3]
        commit = revision if revision in self.commits else self.main
        files = self.commits[commit]
        entries = [{"type": "file", "path": n, "size": len(data), "oid": commit} for n, data in files.items()]
        if action == "resolve" and name in files:
            start, _, end = request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            body = files[name][int(start) : int(end) + 1 if end else None]
            return Reply(body, 206 if end else 200, {"X-Repo-Commit": commit, "ETag": f'"{commit}"'})
        if name:
            return Reply(status=404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return Reply(json.dumps(entries if action == "tree" else {"id": "us/corpus", "sha": commit}).encode())


HUB_USER = """
import json, os, urllib.request
from data_pipeline.config.reading import Reading
from data_pipeline.errors import UserError
from data_pipeline.readers.listing import is_unchanged, list_source
from data_pipeline.readers.reader import read, split

def contents(source, listing):
    assert listing.pinned and all(is_unchanged(source, file) for file in listing.files)
    return [
        [file.name, file.stamp, file.size, batch.table["text"].to_pylist()]
        for file in listing.files for part in split(source, file) for batch in read(source, part)
    ]

source = Reading(dataset="us/corpus")
first = list_source(source)
urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/push")
results = [contents(source, first), list(first.skipped), contents(source, list_source(source))]
pinned = Reading(dataset="us/corpus", revision=first.files[0].stamp, split="test")
results.append(contents(pinned, list_source(pinned)))
try:
    list_source(Reading(dataset="us/nothing"))
except UserError as error:
    print(json.dumps([*results, str(error)]))
"""


def test_the_search_for_a_table_above_a_file_stays_within_its_repository(tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), parquet := io.BytesIO())
    hub = Hub({"a" * 40: {"train.parquet": parquet.getvalue()}})
    script = "from data_pipeline_tests.readers.reading import *; print(texts('hf://datasets/us/corpus/train.parquet'))"
    with serve(hub) as endpoint:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
        run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.stdout == "['a']\n", run.stderr
    assert all("/datasets/us/corpus" in path for path in hub.requests)


def test_a_hub_dataset_is_pinned_to_its_commit(tmp_path):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.jsonl", json_lines(["zipped"]))
    old, new = "a" * 40, "b" * 40
    files = {"train-0.jsonl": json_lines(["old"]), "train-1.zip": zipped.getvalue(), "test.jsonl": json_lines(["t"])}
    hub = Hub({old: files, new: {"train-0.jsonl": json_lines(["new"])}})
    with serve(hub) as endpoint:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        run = subprocess.run([sys.executable, "-c", HUB_USER], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    before, skipped, after, test, missing = json.loads(run.stdout)
    assert before == [["train-0.jsonl", old, 16, ["old"]], ["train-1.zip", old, len(files["train-1.zip"]), ["zipped"]]]
    assert skipped == ["test.jsonl"] and test == [["test.jsonl", old, 14, ["t"]]]
    assert after == [["train-0.jsonl", new, 16, ["new"]]]
    assert "us/nothing" in missing and "doesn't exist" in missing
    assert all("/datasets/us/" in path or path == "/push" for path in hub.requests)
