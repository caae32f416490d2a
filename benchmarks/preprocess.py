"""`data-pipeline preprocess` beside two baselines, as whole processes that must write the same ids.

GPT-2 runs on the corpus repeated up to a gigabyte, which helps both sides' gigatoken alike. The other tokenizers run on
the corpus once, since their baseline has no cache of words that repeats would help.
"""

import filecmp
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import loky
import msgspec
from huggingface_hub import hf_hub_download

from benchmarks.comparison import Comparison
from benchmarks.processes import BIN, measure
from benchmarks.texts import texts_of

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
HUGGING_FACE = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M", "BERT": "google-bert/bert-base-uncased", "T5": T5}
LARGE_BYTES = 1e9
ROUNDS = 3
# Less than preprocess_data_fast.py does: it imports neither torch nor transformers, and writes no EOD and no index.
GIGATOKEN_ALONE = """
import sys
import gigatoken

ids = gigatoken.Tokenizer(sys.argv[1]).encode_files(gigatoken.JsonlFileSource(["in.jsonl"]), parallel=True)
ids.layout.content.data.astype("uint16").tofile("peer.bin")
"""
# preprocess_data.py's way of working, without its imports of torch and Megatron, and without the index.
POOL_OF_LINES = """
import json, multiprocessing, sys
import numpy as np

sys.modules["torch"] = None
name, workers = sys.argv[1:]
if name.endswith(".model"):
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(name)
    tokenize, eod, size = processor.encode_as_ids, processor.eos_id(), len(processor)
else:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenize, size = lambda text: tokenizer(text).input_ids, len(tokenizer)
    eod = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id

def encode(line):
    ids = tokenize(json.loads(line)["text"])
    return ids + [eod] if ids else []

with multiprocessing.get_context("fork").Pool(int(workers)) as pool, open("peer.bin", "wb") as tokens:
    for ids in pool.imap(encode, open("in.jsonl", encoding="utf-8"), 32):
        tokens.write(np.array(ids, "uint16" if size < 65500 else "int32").tobytes())
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    lines = b"".join(msgspec.json.encode({"text": text}) + b"\n" for text in texts_of(corpus))
    yield _beside_gigatoken(folder, _write_input(folder, lines, max(1, round(LARGE_BYTES / len(lines)))))
    size = _write_input(folder, lines, 1)
    for label, name in HUGGING_FACE.items():
        yield _beside_a_pool(folder, size, label, "HuggingFaceTokenizer", name)
    file = hf_hub_download(T5, "spiece.model")
    yield _beside_a_pool(folder, size, "T5's SentencePiece file", "SentencePieceTokenizer", file)


def _write_input(folder: Path, lines: bytes, copies: int) -> str:
    with (folder / "in.jsonl").open("wb") as stream:
        stream.writelines([lines] * copies)
    return f"{len(lines) * copies / 1e6:,.0f} MB"


def _beside_gigatoken(folder: Path, size: str) -> Comparison:
    definition, vocabulary, merges = (hf_hub_download(GPT2, f) for f in ("tokenizer.json", "vocab.json", "merges.txt"))
    flags = "GPT2BPETokenizer", "--vocab-file", vocabulary, "--merge-file", merges
    rounds = [
        (_peer(folder, GIGATOKEN_ALONE, definition), _ours(folder, *flags, "--append-eod")) for _ in range(ROUNDS)
    ]
    _ours(folder, *flags)  # As the peer writes it, without EOD.
    _check_same(folder)
    peer, own = map(median, zip(*rounds, strict=True))
    return Comparison("`preprocess`, GPT-2", size, "gigatoken alone, in memory", peer, own)


def _beside_a_pool(folder: Path, size: str, label: str, kind: str, name: str) -> Comparison:
    flags = kind, "--tokenizer-model", name, "--append-eod"
    _ours(folder, *flags)  # Downloads the tokenizer for both sides.
    peer, own = _peer(folder, POOL_OF_LINES, name, loky.cpu_count()), _ours(folder, *flags)
    _check_same(folder)
    return Comparison(f"`preprocess`, {label}", size, "`preprocess_data.py`'s pool", peer, own)


def _ours(folder: Path, *flags: str) -> float:
    command = BIN / "data-pipeline", "preprocess", "--input", "in.jsonl", "--output-prefix", "ours", "--tokenizer-type"
    for old in folder.glob("ours_*"):
        old.unlink()
    return measure(*command, *flags, folder=folder).seconds


def _peer(folder: Path, script: str, *arguments: object) -> float:
    (folder / "peer.py").write_text(script)
    (folder / "peer.bin").unlink(missing_ok=True)
    return measure(sys.executable, "peer.py", *arguments, folder=folder).seconds


def _check_same(folder: Path) -> None:
    if not filecmp.cmp(folder / "peer.bin", folder / "ours_text_document.bin", shallow=False):
        sys.exit("preprocess and its peer wrote different ids.")
