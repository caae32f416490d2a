"""Times every asset with scoring off, beside datatrove's reader and Megatron tokenizer, and at growing sizes.

    python -m benchmarks.scale CORPUS [CASE...]

Each case's documents are stretches of CORPUS, cut at random places, so that none is a duplicate. `1gb` is run beside
datatrove, which the `bench` extra installs. The largest case needs 30 GB of free disk.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import loky
import msgspec
import numpy as np

from benchmarks.processes import BIN, measure, published, run_pipeline, write_project
from benchmarks.texts import texts_of

# Files, documents in each, and a document's median size in characters.
CASES = {
    "tiny": (1, 100, 2_500),
    "1gb": (4, 55_000, 2_500),
    "10gb": (40, 55_000, 2_500),
    "1m-short": (2, 500_000, 60),
    "10m-short": (20, 500_000, 60),
    "2k-files": (2_000, 3, 2_500),
    "20k-files": (20_000, 3, 2_500),
    "huge-documents": (2, 30, 3_000_000),
}
DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import MegatronDocumentTokenizer

if __name__ == "__main__":
    steps = [JsonlReader("raw"), MegatronDocumentTokenizer("peer", tokenizer_name_or_path=sys.argv[1])]
    LocalPipelineExecutor(steps, tasks=int(sys.argv[2]), logging_dir="peer/logs").run()
"""


def write_corpus(text: str, folder: Path, files: int, documents: int, size: int) -> int:
    chance, encoder = np.random.default_rng(0), msgspec.json.Encoder()
    folder.mkdir()
    for number in range(files):
        sizes = np.minimum(chance.lognormal(np.log(size), 1, documents).astype(int) + 1, min(len(text) // 2, 8_000_000))
        starts = chance.integers(len(text) - sizes)
        with (folder / f"{number:05}.jsonl").open("wb") as file:
            for row, (start, stop) in enumerate(zip(starts.tolist(), (starts + sizes).tolist(), strict=True)):
                name = f"{number}-{row}"
                file.write(encoder.encode({"id": name, "text": f"{text[start:stop]} {name}"}) + b"\n")
    return sum(file.stat().st_size for file in folder.iterdir())


def compare_with_datatrove(folder: Path, seconds: float) -> None:
    from huggingface_hub import hf_hub_download

    (folder / "peer.py").write_text(DATATROVE)
    tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    peer = measure(sys.executable, "peer.py", tokenizer, loky.cpu_count(), folder=folder)
    tokens = sum(file.stat().st_size for file in (folder / "peer").glob("*.bin")) // 2
    print(f"  datatrove              {peer}; {tokens:,} tokens; ratio {peer.seconds / seconds:.1f}")


def time_other_ways(folder: Path) -> None:
    materialize = "asset", "materialize", "-m", "data_pipeline.definitions", "--select", "*", "--partition", "web"
    commands = {
        "import dagster": (sys.executable, "-c", "import dagster"),
        "again: run": (BIN / "data-pipeline", "run"),
        "again: materialize": (BIN / "dagster", *materialize),
    }
    for name, command in commands.items():
        print(f"  {name:22} {median(measure(*command, folder=folder).seconds for _ in range(5)):8.2f} s")
    print(f"  another seed           {run_pipeline(folder, 'sampling.seed=1')}")
    shutil.rmtree(folder / "out")
    print(f"  fresh: materialize     {measure(BIN / 'dagster', *materialize, folder=folder)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a file or folder of real text")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"default: all of {', '.join(CASES)}")
    arguments = parser.parse_args()
    text = "\n".join(texts_of(arguments.corpus))
    print(f"{loky.cpu_count()} cores; stretches of {len(text):,} characters of real text")
    for case in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            size = write_corpus(text, folder / "raw", *CASES[case])
            write_project(folder, scoring=None)
            usage, result = run_pipeline(folder), published(folder)
            print(f"{case:24} {usage}; {size / 1e9:.3f} GB, {result['kept']:,} documents, {result['tokens']:,} tokens")
            if case == "1gb":
                compare_with_datatrove(folder, usage.seconds)
            if case in ("tiny", "1gb", "20k-files"):
                time_other_ways(folder)


if __name__ == "__main__":
    main()
