"""Times a whole `data-pipeline run` beside a script that is only the plain loop, start-up included on both sides.

    python -m benchmarks.whole_run CORPUS [--model NAME] [--tokens N] [--skip N] [--window N]

Run by itself, it scores adaptively and then in full, to count the decisions that differ.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
from transformers import AutoTokenizer

from benchmarks.comparison import Comparison
from benchmarks.processes import measure, published, run_pipeline, write_project
from benchmarks.texts import texts_of

MODEL = "HuggingFaceTB/SmolLM2-135M"
PLAIN_SCRIPT = """
import json, sys
import numpy as np, torch
from transformers import AutoTokenizer
from benchmarks.plain_loop import load_plain, plain_loop
from data_pipeline.scoring.windows import Windowing

name, window, dtype, documents = sys.argv[1:]
tokenizer, windowing = AutoTokenizer.from_pretrained(name), Windowing(int(window))
model = load_plain(name, getattr(torch, dtype), "cuda" if torch.cuda.is_available() else "cpu")
start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
for line in open("raw/texts.jsonl").readlines()[: int(documents)]:
    ids = np.array(tokenizer.encode(json.loads(line)["text"], add_special_tokens=False, split_special_tokens=True))
    windows = [windowing.cut(ids, index, start) for index in range(windowing.counts([len(ids)])[0])]
    print(np.exp(plain_loop(model, windows).sum() / len(ids)))
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    texts = list(texts_of(corpus))
    random.Random(0).shuffle(texts)
    documents, tokens = write_texts(texts, MODEL, 200_000, folder)
    dtype, plain = time_plain_loop(MODEL, 1024, documents, folder)
    for job, adaptive in (("`run`, scored", False), ("`run`, scored adaptively", True)):
        shutil.rmtree(folder / "out", ignore_errors=True)
        write_project(folder, scoring={"model": MODEL, "adaptive": adaptive})
        given = f"{tokens:,} tokens, {documents} documents"
        yield Comparison(job, given, f"Plain loop, {dtype}", plain, run_pipeline(folder).seconds)


def write_texts(texts: Iterable[str], model: str, wanted: int, folder: Path) -> tuple[int, int]:
    """Distinct documents, since the plain loop would score duplicates too. Returns their count and their tokens."""
    tokenizer, seen, tokens = AutoTokenizer.from_pretrained(model), set(), 0
    (folder / "raw").mkdir()
    with (folder / "raw/texts.jsonl").open("w") as lines:
        for text in texts:
            if tokens >= wanted:
                break
            if text.strip() and text not in seen:
                seen.add(text)
                tokens += len(tokenizer.encode(text, add_special_tokens=False, verbose=False))
                lines.write(json.dumps({"text": text}) + "\n")
    return len(seen), tokens


def time_plain_loop(model: str, window: int, documents: int, folder: Path) -> tuple[str, float]:
    """In whichever precision is faster on the first few documents."""
    (folder / "plain.py").write_text(PLAIN_SCRIPT)
    script = sys.executable, "plain.py", model, window
    dtype = min(("float32", "bfloat16"), key=lambda dtype: measure(*script, dtype, 5, folder=folder).seconds)
    return dtype, measure(*script, dtype, documents, folder=folder).seconds


def documents_table(folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder / "out" / published(folder)["documents"])


def compare_decisions(folder: Path) -> None:
    adaptive = documents_table(folder)
    run_pipeline(folder, "scoring.adaptive=false")
    full = documents_table(folder)
    same = adaptive.drop_reason.isna() == full.drop_reason.isna()
    covered = (abs(adaptive.perplexity / full.perplexity - 1) < 2 * adaptive.perplexity_error)[adaptive.estimated]
    print(f"{full.scored_tokens.sum() / adaptive.scored_tokens.sum():.2f} times fewer tokens than full scoring")
    share = full.tokens[same].sum() / full.tokens.sum()
    print(f"{same.mean():.2%} of documents decided alike, holding {share:.2%} of the tokens")
    print(f"{covered.mean():.0%} of {len(covered):,} estimates within two standard errors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a file or folder of real text")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=130_000)
    parser.add_argument("--skip", type=int, default=0, help="documents to pass over first")
    parser.add_argument("--window", type=int, default=1024)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, texts = Path(name), islice(texts_of(arguments.corpus), arguments.skip, None)
        documents, tokens = write_texts(texts, arguments.model, arguments.tokens, folder)
        print(f"{arguments.model}: {documents:,} documents, {tokens:,} tokens")
        dtype, plain = time_plain_loop(arguments.model, arguments.window, documents, folder)
        write_project(folder, scoring={"model": arguments.model, "window": arguments.window, "adaptive": True})
        ours = run_pipeline(folder).seconds
        print(f"plain loop, {dtype}: {plain:.1f} s; data-pipeline run: {ours:.1f} s; ratio {plain / ours:.2f}")
        compare_decisions(folder)


if __name__ == "__main__":
    main()
