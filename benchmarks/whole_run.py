"""Times a whole `data-pipeline run` beside a script that is only the plain loop, start-up included on both sides.

    python -m benchmarks.whole_run CORPUS [--model NAME] [--tokens N] [--window N] [--adaptive]

With --adaptive, the run is then completed by full scoring, to count the decisions that differ.
"""

import argparse
import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pandas as pd
from transformers import AutoTokenizer

from benchmarks.processes import measure, published, run_pipeline, write_project
from benchmarks.texts import texts_of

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


def write_texts(arguments: argparse.Namespace, file: Path) -> tuple[int, int]:
    """Distinct documents, since the plain loop would score duplicates too. Returns their count and their tokens."""
    tokenizer, texts, tokens = AutoTokenizer.from_pretrained(arguments.model), set(), 0
    file.parent.mkdir()
    with file.open("w") as lines:
        for text in islice(texts_of(arguments.corpus), arguments.skip, None):
            if tokens >= arguments.tokens:
                break
            if text.strip() and text not in texts:
                texts.add(text)
                tokens += len(tokenizer.encode(text, add_special_tokens=False, verbose=False))
                lines.write(json.dumps({"text": text}) + "\n")
    return len(texts), tokens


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
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=130_000)
    parser.add_argument("--skip", type=int, default=0, help="documents to pass over first")
    parser.add_argument("--window", type=int, default=1024)
    parser.add_argument("--adaptive", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        documents, tokens = write_texts(arguments, folder / "raw/texts.jsonl")
        print(f"{arguments.model}: {documents:,} documents, {tokens:,} tokens")
        (folder / "plain.py").write_text(PLAIN_SCRIPT)
        script = sys.executable, "plain.py", arguments.model, arguments.window
        dtype = min(("float32", "bfloat16"), key=lambda dtype: measure(*script, dtype, 10, folder=folder).seconds)
        plain = measure(*script, dtype, documents, folder=folder)
        write_project(
            folder, scoring={"model": arguments.model, "window": arguments.window, "adaptive": arguments.adaptive}
        )
        ours = run_pipeline(folder)
        print(f"plain loop, {dtype:8} {plain}\ndata-pipeline run    {ours}\nratio {plain.seconds / ours.seconds:.2f}")
        if arguments.adaptive:
            compare_decisions(folder)


if __name__ == "__main__":
    main()
