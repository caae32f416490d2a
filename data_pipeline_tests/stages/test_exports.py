"""Exports, read back with NumPy and `datasets`, against megatron-core's view of the dataset."""

import json
import shutil

import datasets
import numpy as np
import pytest

from data_pipeline.errors import UserError
from data_pipeline.formats.optimus import checked_dtype
from data_pipeline.readers import records
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import build_asset
from data_pipeline.stages.clean import old_versions
from data_pipeline.stages.exports import documents, npy
from data_pipeline.stages.status import why_stale
from data_pipeline_tests import tiny


def exported(project, kind, *overrides):
    with open_build(project.settings(*overrides), "web") as build:
        return project.out / build_asset(build, f"{kind}_export").folder


@pytest.mark.parametrize(("limit", "dtype"), [(1, "auto"), (400, "uint32"), (10**9, "int64")])
def test_npy_shards_hold_the_dataset(unscored, limit, dtype):
    unscored.write("a.jsonl", tiny.texts(20))
    folder = exported(unscored, "npy", f"exports.npy={{shard_tokens: {limit}, dtype: {dtype}}}")
    index, shards = json.loads((folder / "index.json").read_text()), []
    for number, entry in enumerate(index["files"]):
        ids, lengths = np.load(folder / entry["file"]), np.load(folder / entry["lens_file"])
        assert (ids.dtype, lengths.dtype) == (dtype.replace("auto", "uint16"), "uint32")
        assert ids.dtype == index["config"]["dtype"]
        assert (entry["shard_idx"], entry["num_docs"], entry["num_tokens"]) == (number, len(lengths), len(ids))
        shards.append([own.tolist() for own in np.split(ids, np.cumsum(lengths)[:-1])])
    naive = []
    for sequence in unscored.sequences():
        if not naive or sum(map(len, [*naive[-1], sequence])) > limit:
            naive.append([])
        naive[-1].append(sequence)
    assert shards == naive and index["total_tokens"] == unscored.current()["tokens"]


def test_the_dtype_must_hold_every_id():
    assert [checked_dtype("auto", size).name for size in (65_536, 65_537)] == ["uint16", "uint32"]
    with pytest.raises(UserError, match="uint16 cannot hold the tokenizer's largest id, 65,536"):
        checked_dtype("uint16", 65_537)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_documents_open_in_datasets_whatever_their_metadata(project, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(records, "BATCH_RECORDS", 2)
    monkeypatch.setattr(documents, "FILE_BYTES", 1)
    texts = [*tiny.texts(5), "line\u2028break\n中文"]
    fields = [
        {"id": "a", "n": 1, "odd": 1},
        {"meta": {"source": "crawl", "ppl": 0, "tags": ["x"]}},
        {"n": 2.5, "odd": "one"},
        {"deep": {"a": {}}, "big": 2**60},
        {},
        {"tags": []},
    ]
    project.write("a.jsonl", ["", "", *({"text": text} | own for text, own in zip(texts, fields, strict=True)), "", ""])
    project.configure(
        sampling={"quantiles": [0, 1]}, exports={"documents": {"format": kind, "perplexity_field": "ppl"}}
    )
    folder = exported(project, "documents")
    loaded = datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
    table, metas = project.table().dropna(subset="position"), list(loaded["meta"])
    assert len(list(folder.glob(f"*.{kind}"))) == 3 and list(loaded["text"]) == texts
    assert [meta.pop("qwen_tokenized_len") for meta in metas] == table.tokens.tolist()
    assert [meta.pop("ppl") for meta in metas] == pytest.approx(table.perplexity.tolist())
    assert {meta.pop("source") for meta in metas} == {"web"}
    as_text = ("odd", "deep", "big") if kind == "parquet" else ()
    found = [{k: json.loads(v) if k in as_text else v for k, v in meta.items() if v is not None} for meta in metas]
    assert found == [fields[0], {"input_source": "crawl", "input_ppl": 0, "tags": ["x"]}, *fields[2:]]


def test_an_export_resumes_follows_the_dataset_and_is_cleaned(unscored, monkeypatch):
    unscored.write("a.jsonl", tiny.texts(6))
    unscored.configure(exports={"npy": {"shard_tokens": 1}})
    honest, calls = npy._write, []

    def interrupted_once(*given):
        calls.append(given)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return honest(*given)

    monkeypatch.setattr(npy, "_write", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        exported(unscored, "npy")
    assert why_stale(unscored.look()) == ["its npy export is not up to date"]
    first = exported(unscored, "npy")
    assert (len(calls), why_stale(unscored.look())) == (6 + 1, [])

    wanted = (shard := first / "web_0000000002.npy").read_bytes()
    shard.write_bytes(wanted[:-2])
    assert why_stale(unscored.look()) and exported(unscored, "npy") == first and shard.read_bytes() == wanted
    unscored.configure(sampling={"seed": 1})
    assert exported(unscored, "npy") != first
    assert [str(place) for place in old_versions(unscored.look())["old exports"]] == [str(first)]
    unscored.configure(sampling={"seed": 2}, exports={})
    unscored.build()
    assert len(old_versions(unscored.look())["old exports"]) == 3  # Both versions, and the pointer.


def test_run_makes_the_exports_that_each_source_asks_for(unscored):
    unscored.write("a.jsonl", tiny.texts(5))
    shutil.copytree(unscored.folder / "raw/web", unscored.folder / "raw/code")
    sources = {"web": {"path": "raw/web"}, "code": {"path": "raw/code", "exports": {"npy": None}}}
    unscored.configure(sources=sources, exports={"npy": True, "documents": {}})
    assert unscored.command("run").count("Export ") == 3
    next(unscored.out.glob("code/exports/documents/*/*.jsonl")).write_text("{}")
    assert "has changed since it was published" in unscored.command("verify", status=1)
