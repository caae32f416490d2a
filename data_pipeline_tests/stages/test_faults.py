"""Whatever goes wrong, the published dataset stays as it was, and the next run gives the right one."""

import errno
import gzip
import os
import shutil

import pytest

from data_pipeline.errors import UserError
from data_pipeline.execution import shards
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text import index, shard_writer
from data_pipeline_tests import tiny


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip, os.remove, lambda path: os.truncate(path, 10)], ids=["flip", "remove", "cut"])
def test_any_damaged_intermediate_file_is_rebuilt(project, monkeypatch, damage):
    monkeypatch.setattr("data_pipeline.reports.distributions.draw_distributions", lambda *_: {})
    project.write("a.jsonl", tiny.texts(12))
    project.build()
    shutil.copytree(project.out, before := project.folder / "before")
    # These rules need every stage after reading to look at its inputs again.
    rules = ["sampling.length.min=2"], ["sampling.seed=1"]
    wanted = [project.build(*rule) and project.published() for rule in rules]
    files = [file for folder in ("_work", "_models") for file in (before / folder).rglob("*") if file.is_file()]
    files += [before / name for name in ("web/files.json", "web/steps.json", "_output.json")]
    assert len(files) > 15
    for file in files:
        shutil.rmtree(project.out)
        shutil.copytree(before, project.out)
        damage(project.out / file.relative_to(before))
        assert [project.build(*rule) and project.published() for rule in rules] == wanted, file


def test_a_cut_dataset_is_stale_and_rebuilt(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    wanted = unscored.published()
    os.truncate(unscored.out / (unscored.current()["prefix"] + ".bin"), 10)
    assert why_stale(unscored.look()) == ["files of the published dataset are missing or damaged"]
    unscored.build()
    assert unscored.published() == wanted


@pytest.fixture
def grown(unscored):
    """Published, then given another file. The test must leave what is published as it is."""
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    published = unscored.published()
    unscored.write("b.jsonl", tiny.texts(5, seed=1))
    yield unscored
    assert unscored.published() == published
    assert {path.suffix for path in (unscored.out / ".staging").iterdir()} == {".lock"}


def test_a_full_disk(grown, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(index.IndexWriter, "write", full)
    with pytest.raises(UserError, match="No space left on device"):
        grown.build()


def test_a_file_that_changes_while_it_is_read(grown, monkeypatch):
    honest = shard_writer._store_shard

    def store_while_growing(*given):
        grown.write("b.jsonl", tiny.texts(6, seed=1))
        return honest(*given)

    monkeypatch.setattr(shard_writer, "_store_shard", store_while_growing)
    with pytest.raises(UserError, match=r"b.jsonl .* changed while it was being read"):
        grown.build()


def test_a_cut_compressed_file(grown):
    (grown.folder / "raw/web/c.jsonl.gz").write_bytes(
        gzip.compress(grown.write("b.jsonl", tiny.texts(50)).read_bytes())[:-40]
    )
    with pytest.raises(UserError, match=r"c\.jsonl\.gz"):
        grown.build()


def test_a_dead_worker(monkeypatch):
    monkeypatch.setattr(shards, "WORTH_A_POOL", 0)
    with pytest.raises(UserError, match="A worker process died"):
        list(shards.map_shards(os._exit, [1, 1], [1, 1], shards.Workers(2)))


def test_reading_resumes_within_a_file(unscored, monkeypatch):
    monkeypatch.setattr("data_pipeline.readers.records.BATCH_RECORDS", 4)
    monkeypatch.setattr(shard_writer, "SECONDS_BETWEEN_RECEIPTS", 0)
    unscored.write("a.jsonl", tiny.texts(20))
    unscored.build()
    wanted, honest, calls = unscored.published(), shard_writer._store_shard, []
    shutil.rmtree(unscored.out)

    def interrupted_once(*given):
        calls.append(given)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return honest(*given)

    monkeypatch.setattr(shard_writer, "_store_shard", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        unscored.build()
    unscored.build()
    assert (len(calls), unscored.published()) == (5 + 1, wanted)


def test_an_older_version_is_checked_before_it_is_current_again(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    unscored.build()
    wanted, prefix = unscored.published(), unscored.current()["prefix"]
    unscored.build("sampling.seed=1")
    flip(unscored.out / f"{prefix}.bin")
    unscored.build()
    assert unscored.published() == wanted
