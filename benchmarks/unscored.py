"""Raw files to a Megatron dataset with scoring off, beside datatrove's reader and Megatron tokenizer."""

import sys
from collections.abc import Iterator
from pathlib import Path

import loky
from huggingface_hub import hf_hub_download

from benchmarks.comparison import Comparison
from benchmarks.processes import measure, published, run_pipeline, write_project
from benchmarks.shapes import SHAPES, write_source

DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import MegatronDocumentTokenizer

if __name__ == "__main__":
    steps = [JsonlReader("raw"), MegatronDocumentTokenizer("peer", tokenizer_name_or_path=sys.argv[1])]
    LocalPipelineExecutor(steps, tasks=int(sys.argv[2]), logging_dir="peer/logs").run()
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    for number, name in enumerate(("Tiny", "Mixed text", "Short documents", "Chinese", "Code")):
        own = folder / str(number)
        size = write_source(corpus, SHAPES[name], own / "raw")
        write_project(own, scoring=None, tokenizer={"name": "openai-community/gpt2", "parse_special_tokens": True})
        (own / "peer.py").write_text(DATATROVE)
        ours, peer = run_pipeline(own), measure(sys.executable, "peer.py", tokenizer, loky.cpu_count(), folder=own)
        tokens = sum(file.stat().st_size for file in (own / "peer").glob("*.bin")) // 2
        if tokens != published(own)["tokens"]:
            sys.exit(f"{name}: datatrove has {tokens:,} tokens, and the pipeline {published(own)['tokens']:,}.")
        yield Comparison("`run`, scoring off", f"{name}: {size}", "datatrove", peer.seconds, ours.seconds)
