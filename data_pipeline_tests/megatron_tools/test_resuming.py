import gzip
import itertools
import os
import subprocess
import time
from pathlib import Path

import pytest

from data_pipeline.errors import UserError
from data_pipeline.megatron_tools import encoding
from data_pipeline.megatron_tools.output import workspace
from data_pipeline.readers import pieces
from data_pipeline.tokenization import fast
from data_pipeline_tests import tiny
from data_pipeline_tests.megatron_tools.oracle import NULL, expected, numbered, pair, preprocess, write
from data_pipeline_tests.project import BIN

pytestmark = pytest.mark.usefixtures("small_parts")


@pytest.fixture
def run(monkeypatch):
    """Runs on `raw`, interrupted after so many chunks. Returns how many documents it encoded."""
    save = encoding.save_chunk

    def run(*flags, chunks=None):
        saved = []

        def counting(place, chunk):
            if len(saved) == chunks:
                raise KeyboardInterrupt
            save(place, chunk)
            saved.append(len(chunk.counts))

        monkeypatch.setattr(encoding, "save_chunk", counting)
        try:
            preprocess(*NULL, *flags, input="raw")
        except KeyboardInterrupt:
            assert os.listdir("out") == [".x_text_document.work"]
        return sum(saved)

    write("raw/a.jsonl", numbered(100))
    write("b", numbered(100, 100))
    Path("raw/b.jsonl.gz").write_bytes(gzip.compress(Path("b").read_bytes()))
    return run


@pytest.mark.parametrize("chunks", [1, 9, 20])
def test_no_document_is_encoded_twice(run, chunks):
    done = run(chunks=chunks)
    assert 0 < done < 200
    assert run() == 200 - done
    assert pair() == expected(numbered(200))
    assert len(os.listdir("out")) == 2


def test_a_compressed_file_is_taken_in_small_batches(run, monkeypatch):
    monkeypatch.setattr(pieces, "BATCH_BYTES", 64)
    os.remove("raw/a.jsonl")
    done = run(chunks=1)
    assert 0 < done <= 4
    assert run() == 100 - done
    assert pair() == expected(numbered(100, 100))


def test_other_flags_reuse_nothing(run):
    run(chunks=20)
    assert run("--append-eod") == 200
    assert pair() == expected(numbered(200), eod=999)


def test_only_an_edited_file_is_encoded_again(run):
    done, before = run(chunks=20), os.stat("raw/a.jsonl")
    write("raw/a.jsonl", edited := ["9 9 9", *numbered(99, 1)])
    os.utime("raw/a.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == 300 - done
    assert pair() == expected(edited + numbered(100, 100))


def test_damaged_chunks_are_made_again(run):
    run(chunks=20)
    for number, file in enumerate(sorted(Path("out").glob(".*/kept/*/*-[13]"))):
        file.write_bytes(file.read_bytes()[:-1] + b"\x07" if number % 2 else b"")
    run()
    assert pair() == expected(numbered(200))


def test_a_file_that_grows_meanwhile_is_refused(monkeypatch):
    write("in.jsonl", numbered(5))
    monkeypatch.setattr(encoding, "save_chunk", lambda *_: write("in.jsonl", numbered(6)))
    with pytest.raises(UserError, match="changed while it was being read"):
        preprocess(*NULL)


def test_one_run_at_a_time():
    write("in.jsonl", numbered(5))
    with workspace("out/x_text_document"), pytest.raises(UserError, match="Another run"):
        preprocess(*NULL)


def spoil_gigatoken(monkeypatch, noticed_at):
    encode, calls = fast.Fast.encode, itertools.count()

    def wrong(self, utf8):
        if next(calls) == noticed_at:
            raise fast.Disagreement("they differ")
        ids = encode(self, utf8)
        return fast.Ragged(ids.values + 1, ids.offsets)

    monkeypatch.setattr(fast.Fast, "encode", wrong)


def by_reference(texts):
    tokenizer = tiny.byte_level()
    return expected(texts, lambda text: tokenizer.encode(text).ids)


def test_a_disagreement_discards_gigatokens_ids_for_every_key(gpt2_flags, monkeypatch, capsys):
    write("in.jsonl", [{"a": "one", "b": "two"}] * 10)
    spoil_gigatoken(monkeypatch, noticed_at=3)  # In the second key's second batch.
    preprocess(*gpt2_flags, "--json-keys", "a", "b")
    assert pair("out/x_a_document") == by_reference(["one"] * 10)
    assert pair("out/x_b_document") == by_reference(["two"] * 10)
    assert "starting again without gigatoken" in capsys.readouterr().err


def test_a_resumed_run_remembers_a_disagreement(gpt2_flags, monkeypatch):
    write("in.jsonl", [*["one"] * 20, {}])
    spoil_gigatoken(monkeypatch, noticed_at=1)
    with pytest.raises(UserError, match="line 21"):
        preprocess(*gpt2_flags)
    write("in.jsonl", ["one"] * 20)
    preprocess(*gpt2_flags)
    assert pair() == by_reference(["one"] * 20)


def command(*flags):
    return [BIN / "data-pipeline", "preprocess", "--input", "in.jsonl", "--output-prefix", "out/x", *NULL, *flags]


def write_several_parts():
    documents = [(" " * 12).join(numbered(200, start)) for start in range(50)] * 45
    write("in.jsonl", documents)
    return documents


def test_a_killed_pool_is_resumed():
    documents = write_several_parts()
    with subprocess.Popen(command("--workers", "2")) as process:
        while process.poll() is None and not list(Path("out").glob(".*/kept/*/*-0")):
            time.sleep(0.005)
        process.kill()
    assert os.listdir("out") == [".x_text_document.work"]
    printed = subprocess.run(command("--workers", "2"), check=True, capture_output=True, text=True)
    assert "Resuming" in printed.stderr
    assert pair() == expected(documents)


def test_a_bad_record_stops_a_pool_quietly():
    write("in/0.jsonl", [{"body": "1"}])
    for number in range(1, 30):
        write(f"in/{number}.jsonl", ["1 " * 100_000])
    printed = subprocess.run(command("--workers", "2", "--input", "in"), capture_output=True, text=True)
    assert printed.returncode == 1
    assert printed.stderr == "Error: 0.jsonl, line 1: it has no key 'text'; its keys are body\n"


def test_ray_gives_the_same_bytes(ray_cluster):
    documents = write_several_parts()
    flags = "--ray-address", ray_cluster.address, "--cpus-per-ray-worker", "1", "--partitions", "2"
    subprocess.run(command(*flags), check=True, env=os.environ | ray_cluster.env, timeout=200)
    assert pair() == expected(documents[::2] + documents[1::2])
