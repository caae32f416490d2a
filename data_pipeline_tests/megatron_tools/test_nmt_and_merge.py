import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.cli import megatron
from data_pipeline.errors import UserError
from data_pipeline.megatron_tools import merge as merging
from data_pipeline_tests import tiny
from data_pipeline_tests.megatron_tools.oracle import NULL, IndexedDatasetBuilder, expected, pair


def nmt(inputs, prefixes, flags):
    megatron.preprocess_nmt(["--input", *inputs.split(), "--output-prefix", *prefixes.split(), *flags])


@pytest.mark.usefixtures("small_parts")
def test_each_line_is_a_sequence_with_its_line_feed(gpt2_flags):
    lines = [*(f"{text}\n" for text in tiny.texts(40, longest=20)), "\n", "a\rb\u2028c\n", "no end"]
    Path("a.en").write_text("".join(lines))
    Path("a.de").write_text("".join(lines), "utf-8-sig", newline="\r\n")
    tokenizer = tiny.byte_level()
    nmt("a.en", "alone", gpt2_flags)
    nmt("a.en a.de", "en de", gpt2_flags)
    assert pair("alone") == pair("en") == pair("de") == expected(lines, lambda text: tokenizer.encode(text).ids)


@pytest.mark.parametrize(
    ("second", "prefixes", "message"),
    [
        (b"1\n2\n3\n", "en de", r"not aligned: \S+a.en has 2 lines, \S+a.de has 3 lines"),
        (b"1\n\n", "en de", "a.de, line 2: it gives no tokens"),
        (b"1\n\xff\n", "en de", "a.de, line 2: invalid bytes"),
        (b"1\n2\n", "en", "one --output-prefix for each"),
        (b"1\n2\n", "en ./en", "en would be written twice"),
    ],
)
def test_parallel_text_that_is_refused(second, prefixes, message):
    Path("a.en").write_bytes(b"1\n2")
    Path("a.de").write_bytes(second)
    with pytest.raises(UserError, match=message):
        nmt("a.en a.de", prefixes, NULL)
    assert not list(Path().glob("*.bin"))


def test_the_pairs_may_be_named_after_their_inputs():
    Path("a.en").write_text("1\n")
    Path("a.de").write_text("2\n")
    nmt("a.en a.de", "a.en a.de", NULL)
    assert [pair("a.en"), pair("a.de")] == [expected(["1"]), expected(["2"])]
    assert len(os.listdir()) == 6


def test_an_input_is_never_replaced():
    Path("a.idx").write_text("1\n")
    with pytest.raises(UserError, match="would replace an input"):
        nmt("a.idx", "a", NULL)
    assert Path("a.idx").read_text() == "1\n"


def build(prefix, documents, dtype=np.uint16, multimodal=False):
    Path(prefix).parent.mkdir(exist_ok=True)
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal)
    for document in documents:
        for ids in document:
            builder.add_item(torch.tensor(ids), len(ids) % 2)
        builder.end_document()
    builder.finalize(f"{prefix}.idx")


def merge(*flags, prefix="merged"):
    megatron.merge(["--input", "parts", "--output-prefix", prefix, *flags])


DOCUMENTS = st.lists(st.lists(st.lists(st.integers(0, 999), max_size=4), max_size=3), max_size=6)


@settings(max_examples=40)
@given(st.tuples(DOCUMENTS, DOCUMENTS, DOCUMENTS), st.sampled_from([np.uint16, np.int32]), st.booleans())
def test_merging_equals_building_in_the_order_of_names(monkeypatch, parts, dtype, multimodal):
    monkeypatch.setattr(merging, "BLOCK_ROWS", 2)
    for name, documents in zip(("a.b", "x10", "x2"), parts, strict=True):
        build(f"parts/{name}", documents, dtype, multimodal)
    build("parts/below/skipped", [[[1]]])
    build("whole", [document for part in parts for document in part], dtype, multimodal)
    merge(*["--multimodal"] * multimodal)
    assert pair("merged") == pair("whole")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: os.remove("parts/b.idx"), "b.idx is missing"),
        (lambda: os.truncate("parts/b.bin", 2), "b.bin has 2 bytes"),
        (lambda: build("parts/b", [[[1]]], np.int32), "b holds int32 ids"),
        (lambda: build("parts/b", [[[1]]], multimodal=True), "give --multimodal"),
        (lambda: merge(prefix="parts/all"), "is itself one of the datasets"),
    ],
)
def test_merges_that_are_refused(spoil, message):
    build("parts/a", [[[1, 2]]])
    build("parts/b", [[[3, 4]]])
    spoil()
    before = sorted(os.listdir("parts"))
    with pytest.raises(UserError, match=message):
        merge(prefix="parts/all")
    assert sorted(os.listdir("parts")) == before


@pytest.mark.parametrize("prefix", ["parts/../parts/a", "link/a", "elsewhere/b"])
def test_a_part_is_never_replaced_under_another_spelling(prefix):
    build("parts/a", [[[1, 2]]])
    build("elsewhere/b", [[[3]]])
    os.symlink("parts", "link")
    for suffix in ".bin", ".idx":
        os.symlink(f"../elsewhere/b{suffix}", f"parts/b{suffix}")
    with pytest.raises(UserError, match="would replace an input"):
        merge(prefix=prefix)
