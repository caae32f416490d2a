"""Times `data-pipeline preprocess` beside two baselines, as whole processes, and checks that the ids are the same.

    python -m benchmarks.preprocess CORPUS [--gigabytes N] [--tokenizers NAME...] [--only gpt2|refused]

GPT-2 runs on the corpus repeated up to the given size. The tokenizers that gigatoken refuses run on the corpus once,
since repeats would flatter a cache of words. T5's SentencePiece file has no such cache, and is so quick that on the
corpus once it mostly shows the time to start, so it also runs on a quarter of the given size.
"""

import argparse
import filecmp
import sys
import tempfile
from pathlib import Path

import loky
import msgspec
from huggingface_hub import hf_hub_download

from benchmarks.processes import BIN, Usage, measure
from benchmarks.texts import texts_of

GPT2 = "openai-community/gpt2"
REFUSED = ["HuggingFaceTB/SmolLM2-135M", "google-bert/bert-base-uncased", "google-t5/t5-small"]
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


def ours(folder: Path, *flags: str) -> Usage:
    command = BIN / "data-pipeline", "preprocess", "--input", "in.jsonl", "--output-prefix", "ours", "--tokenizer-type"
    for old in folder.glob("ours_*"):
        old.unlink()
    return measure(*command, *flags, "--workers", loky.cpu_count(), folder=folder)


def peer(folder: Path, script: str, *arguments: object) -> Usage:
    (folder / "peer.py").write_text(script)
    (folder / "peer.bin").unlink(missing_ok=True)
    return measure(sys.executable, "peer.py", *arguments, folder=folder)


def check_same(folder: Path) -> None:
    if not filecmp.cmp(folder / "peer.bin", folder / "ours_text_document.bin", shallow=False):
        sys.exit("The ids differ.")


def report(label: str, own: Usage, baseline: Usage) -> None:
    print(f"{label:32} ours {own}   baseline {baseline}   ratio {baseline.seconds / own.seconds:.2f}", flush=True)


def compare_gpt2(folder: Path, repeats: int) -> None:
    definition, vocabulary, merges = (hf_hub_download(GPT2, f) for f in ("tokenizer.json", "vocab.json", "merges.txt"))
    by_files = "GPT2BPETokenizer", "--vocab-file", vocabulary, "--merge-file", merges
    runs = {
        "baseline": lambda: peer(folder, GIGATOKEN_ALONE, definition),
        "GPT2BPETokenizer": lambda: ours(folder, *by_files, "--append-eod"),
        "HuggingFaceTokenizer": lambda: ours(folder, "HuggingFaceTokenizer", "--tokenizer-model", GPT2, "--append-eod"),
    }
    rounds = [{label: run() for label, run in runs.items()} for _ in range(repeats)]
    medians = {label: sorted((own[label] for own in rounds), key=lambda u: u.seconds)[repeats // 2] for label in runs}
    baseline = medians.pop("baseline")
    for label, usage in medians.items():
        report(label, usage, baseline)
    ours(folder, *by_files)
    check_same(folder)


def compare_refused(folder: Path, name: str) -> None:
    kind = "SentencePieceTokenizer" if name.endswith(".model") else "HuggingFaceTokenizer"
    baseline = peer(folder, POOL_OF_LINES, name, loky.cpu_count())
    report(Path(name).name, ours(folder, kind, "--tokenizer-model", name, "--append-eod"), baseline)
    check_same(folder)


def write_input(folder: Path, lines: bytes, size: float, baseline: str) -> None:
    with (folder / "in.jsonl").open("wb") as stream:
        stream.writelines([lines] * max(1, round(size / len(lines))))
        print(f"{stream.tell() / 1e6:.0f} MB, against {baseline}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a file or folder of real text")
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3, help="of the GPT-2 runs, whose median is shown")
    parser.add_argument("--tokenizers", nargs="+", help="Hugging Face names, and absolute paths of .model files")
    parser.add_argument("--only", choices=("gpt2", "refused"))
    arguments = parser.parse_args()
    lines = b"".join(msgspec.json.encode({"text": text}) + b"\n" for text in texts_of(arguments.corpus))
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), arguments.gigabytes * 1e9
        if arguments.only != "gpt2":
            unigram = hf_hub_download(REFUSED[-1], "spiece.model")
            write_input(folder, lines, 0, "preprocess_data.py's way of working")
            for tokenizer in arguments.tokenizers or [*REFUSED, unigram]:
                compare_refused(folder, tokenizer)
            write_input(folder, lines, size / 4, "the same")
            compare_refused(folder, unigram)
        if arguments.only != "refused":
            write_input(folder, lines, size, "gigatoken alone")
            compare_gpt2(folder, arguments.repeats)


if __name__ == "__main__":
    main()
