"""Times the scorer beside the plain loop, on the same windows, and compares both with fp32.

    python -m benchmarks.scoring --model HuggingFaceTB/SmolLM2-135M --corpus pages.jsonl.gz
    python -m benchmarks.scoring --shape 0.5b --tokens 2000000      # random weights and tokens; downloads nothing

The two take turns, round after round, so that a busy machine slows both. Needs only torch, transformers and NumPy.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from benchmarks.plain_loop import load_plain, plain_loop
from data_pipeline.errors import UserError
from data_pipeline.scoring.engine import DTYPES
from data_pipeline.scoring.hardware import find_devices, torch_threads, usable_cores
from data_pipeline.scoring.layers import Projection
from data_pipeline.scoring.loading import quiet
from data_pipeline.scoring.scorer import Scorer
from data_pipeline.scoring.windows import Window, Windowing

SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "tiny": ("llama", 512, 64, 128, 2, 4, 2),
    "135m": ("llama", 49152, 576, 1536, 30, 9, 3),  # SmolLM2-135M
    "0.5b": ("qwen2", 151936, 896, 4864, 24, 14, 2),  # Qwen2.5-0.5B
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a folder or a hub name")
    model.add_argument("--shape", choices=SHAPES, help="random weights in the shape of a real model")
    parser.add_argument("--corpus", help="JSON Lines: plain, .gz, or - for standard input (default: random tokens)")
    parser.add_argument("--text-field", default="text")
    parser.add_argument("--tokens", type=int, default=20_000, help="how many to score in each round")
    parser.add_argument("--truncate", type=int, help="keep only this many tokens of each document")
    parser.add_argument("--window", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto", help="cpu or cuda:N; one GPU is used, as by the plain loop")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="CPU cores, for both sides")
    arguments = parser.parse_args()
    if arguments.shape and arguments.corpus:
        parser.error("--shape has no tokenizer, so it takes no --corpus")
    return arguments


def save_random_model(shape: str, folder: str) -> str:
    family, *sizes = SHAPES[shape]
    config = AutoConfig.for_model(
        family, **dict(zip(SIZES, sizes, strict=True)), tie_word_embeddings=True, max_position_embeddings=8192
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def read_documents(model: str, corpus: str | None, field: str) -> Iterator[np.ndarray]:
    """Each document as its start token, then its text."""
    if corpus is None:
        random, vocabulary = np.random.default_rng(0), AutoConfig.from_pretrained(model).get_text_config().vocab_size
        while True:  # Lengths like those of web pages: a median of 300 tokens, and a long tail.
            yield random.integers(vocabulary, size=2 + int(random.lognormal(np.log(300), 1)))
    tokenizer = AutoTokenizer.from_pretrained(model)
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    with sys.stdin.buffer if corpus == "-" else (gzip.open if corpus.endswith(".gz") else open)(corpus, "rb") as lines:
        for line in lines:
            if line.strip() and (text := json.loads(line)[field]):
                yield np.array([start, *tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)])


def cut_windows(documents: Iterable[np.ndarray], arguments: argparse.Namespace) -> tuple[list[Window], np.ndarray]:
    """The windows of the first `--tokens` tokens, and the number of each one's document."""
    windowing, left = Windowing(arguments.window), arguments.tokens
    windows, owners = [], []
    for number, document in enumerate(documents):
        text = document[1:][: arguments.truncate][:left]
        for index in range(windowing.counts(np.array([len(text)]))[0]):
            windows.append(windowing.cut(text, index, document[0]))
            owners.append(number)
        if not (left := left - len(text)):
            break
    return windows, np.array(owners)


def timed(function: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def matrix_rate(dtype: torch.dtype, device: torch.device, workers: int) -> float:
    """The best FLOP/s seen for large products with nothing between them, on every core at once."""
    rows, width, workers = (8192, 8192, 1) if device.type == "cuda" else (1024, 768, workers)
    layer = Projection(torch.randn(width, width), None, dtype, device)
    x = torch.randn(rows, width).to(device, dtype)

    def multiply(_: int) -> float:
        with torch_threads(1):
            for _ in range(40):
                product = layer(x)
            return product[0, 0].item()

    with torch_threads(1), ThreadPoolExecutor(workers) as pool:
        seconds = min(timed(lambda: np.array(list(pool.map(multiply, range(workers)))))[0] for _ in range(8))
    return 2 * rows * width * width * 40 * workers / seconds


def useful_flop(model: PreTrainedModel, windows: list[Window]) -> float:
    """The arithmetic that no method avoids in a dense model: its linear layers, and the causal half of attention."""
    config = model.config.get_text_config()
    weights = sum(module.weight.numel() for module in model.modules() if isinstance(module, torch.nn.Linear | Conv1D))
    heads = getattr(config, "num_attention_heads", 0)
    width = heads and heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    rows = np.array([len(window.tokens) - 1 for window in windows], dtype=np.float64)
    return 2 * weights * rows.sum() + 2 * config.num_hidden_layers * width * (rows * (rows + 1)).sum()


def describe_error(losses: np.ndarray, exact: np.ndarray, windows: list[Window], owners: np.ndarray) -> str:
    tokens = np.bincount(owners, [window.scored for window in windows])
    long_enough = tokens >= 64
    errors = np.abs(np.expm1(np.bincount(owners, losses - exact)[long_enough] / tokens[long_enough]))
    if not len(errors):
        return "no document has 64 tokens"
    return (
        f"perplexity off by {np.median(errors):.3%} (median), {errors.max():.3%} (worst); "
        f"{(errors > 0.03).sum()} of {len(errors)} documents beyond 3%"
    )


def run(arguments: argparse.Namespace, model: str) -> None:
    device = find_devices(arguments.device)[0]
    torch.set_num_threads(arguments.workers)
    windows, owners = cut_windows(read_documents(model, arguments.corpus, arguments.text_field), arguments)
    tokens = sum(window.scored for window in windows)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{arguments.workers} CPU cores"
    print(f"{arguments.shape or model} on {hardware}: {tokens:,} tokens, {owners[-1] + 1:,} documents")

    plain = {name: partial(plain_loop, load_plain(model, dtype, str(device))) for name, dtype in DTYPES.items()}
    exact = plain["fp32"](windows)
    # Each precision's best of two on a sample, so that warming up does not decide.
    sample = windows[: max(1, len(windows) // 10)]
    baseline = min(plain, key=lambda name: min(timed(partial(plain[name], sample))[0] for _ in range(2)))

    start = time.perf_counter()
    with Scorer(
        model, window=arguments.window, device=str(device), precision=arguments.precision, workers=arguments.workers
    ) as scorer:
        print(f"loaded and checked in {time.perf_counter() - start:.1f} s")
        sides = {
            f"plain loop, {baseline}": partial(plain[baseline], windows),
            f"scorer, {scorer.path} {scorer.precision}": lambda: np.concatenate(list(scorer.score(windows))),
        }
        rounds = [[timed(side) for side in sides.values()] for _ in range(arguments.rounds)]

    for name, results in zip(sides, zip(*rounds, strict=True), strict=True):
        rate = tokens / median(seconds for seconds, _ in results)
        print(f"{name:20} {rate:9,.0f} tokens/s; {describe_error(results[-1][1], exact, windows, owners)}")
    ratios = [theirs / ours for (theirs, _), (ours, _) in rounds]
    print(f"ratio {median(ratios):.2f} (rounds: {', '.join(f'{ratio:.2f}' for ratio in ratios)})")
    peak = matrix_rate(DTYPES[scorer.precision], device, arguments.workers)
    reached = useful_flop(plain["fp32"].args[0], windows) / median(ours for _, (ours, _) in rounds)
    print(f"{reached / peak:.0%} of the {scorer.precision} matrix rate of {peak / 1e9:,.0f} GFLOP/s")


def main() -> None:
    arguments = parse_arguments()
    with quiet(), tempfile.TemporaryDirectory() as folder:
        try:
            run(arguments, save_random_model(arguments.shape, folder) if arguments.shape else arguments.model)
        except UserError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
