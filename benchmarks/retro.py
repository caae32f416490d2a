"""Times the embedder beside a plain `transformers` loop, and measures the default index against exact search.

    python -m benchmarks.retro embedding --corpus raw/web
    python -m benchmarks.retro embedding --chunks 100000    # random weights of the default model's shape
    python -m benchmarks.retro recall --corpus raw/web raw/wiki --output /tmp/retro

Without `--corpus`, `embedding` downloads nothing, and needs only torch, transformers and NumPy. `recall` runs the
pipeline's own stages; the embeddings in `--output` are used again by a later call.
"""

import argparse
import itertools
import json
import random
import re
import string
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerFast

from benchmarks.scoring import timed
from data_pipeline.retro.embedder import Embedder
from data_pipeline.scoring.hardware import find_devices, usable_cores
from data_pipeline.scoring.loading import quiet

MODEL, TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}


def save_random_encoder(folder: Path, family: str = "bert", vocabulary: int = 8000, **shape: object) -> Path:
    """With a WordPiece tokenizer of the commonest words in Python's documentation."""
    special = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    common = Counter(re.findall("[a-z]{2,}", " ".join(topics.values()).lower())).most_common()
    letters = [start + letter for start in ("", "##") for letter in string.printable[:94]]
    words = [*special.values(), *letters, *(word for word, _ in common)][:vocabulary]
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=256, **special).save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=vocabulary, pad_token_id=1, **shape)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


@torch.inference_mode()
def plain_loop(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, texts: Sequence[str]) -> np.ndarray:
    """As the model's card has it: fp32, padded batches of 128, and the mean over real tokens."""
    vectors = []
    for at in range(0, len(texts), 128):
        batch = tokenizer(texts[at : at + 128], padding=True, truncation=True, max_length=256, return_tensors="pt")
        batch = batch.to(model.device)
        mask = batch["attention_mask"][..., None]
        mean = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        vectors.append(torch.nn.functional.normalize(mean).cpu().numpy())
    return np.concatenate(vectors)


def real_chunks(corpora: Iterable[str], count: int) -> list[str]:
    """Whole documents in random order, as in a published dataset, cut every 64 of GPT-2's tokens."""
    from benchmarks.texts import texts_of

    texts, gpt2 = [text for path in corpora for text in texts_of(path)], AutoTokenizer.from_pretrained(TOKENIZER)
    random.Random(0).shuffle(texts)
    chunks = (gpt2.decode(ids[at : at + 64]) for ids in map(gpt2.encode, texts) for at in range(0, len(ids), 64))
    return list(itertools.islice(filter(str.strip, chunks), count))


def documentation_chunks(count: int) -> list[str]:
    words, chance = " ".join(topics.values()).split(), random.Random(0)
    return [" ".join(words[at : at + 42]) for at in (chance.randrange(len(words) - 42) for _ in range(count))]


def time_embedding(arguments: argparse.Namespace, scratch: Path) -> None:
    if arguments.corpus:
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.txt", "model.safetensors"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=wanted))
        texts = real_chunks(arguments.corpus, arguments.chunks)
    else:
        folder, texts = save_random_encoder(scratch, **MINILM), documentation_chunks(arguments.chunks)
    device = find_devices(arguments.device)[0]
    torch.set_num_threads(arguments.workers)
    model, tokenizer = AutoModel.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{arguments.workers} CPU cores"
    print(f"{arguments.model if arguments.corpus else 'random weights'} on {hardware}: {len(texts):,} chunks")
    with Embedder(folder, device=str(device), precision=arguments.precision, workers=arguments.workers) as embedder:

        def in_blocks(texts: list[str]) -> np.ndarray:
            return np.concatenate([embedder.embed(texts[at : at + 16_384]) for at in range(0, len(texts), 16_384)])

        plain = partial(plain_loop, model.to(device), tokenizer)
        sides = {"plain loop, fp32": plain, f"embedder, {embedder.precision}": in_blocks}
        for side in sides.values():
            side(texts[:128])
        rounds = [[timed(partial(side, texts)) for side in sides.values()] for _ in range(arguments.rounds)]
    for name, results in zip(sides, zip(*rounds, strict=True), strict=True):
        print(f"{name:18} {len(texts) / median(seconds for seconds, _ in results):9,.0f} chunks/s")
    (_, expected), (_, vectors) = rounds[-1]
    cosines = (expected * vectors).sum(1)[vectors.any(axis=1)]
    ratios = [theirs / ours for (theirs, _), (ours, _) in rounds]
    print(f"ratio {median(ratios):.2f} (rounds: {', '.join(f'{ratio:.2f}' for ratio in ratios)})")
    print(f"cosine with the plain loop: {np.median(cosines):.5f} (median), {cosines.min():.5f} (worst)")


def measure_recall(arguments: argparse.Namespace, scratch: Path) -> None:
    from data_pipeline.config.load import load_settings
    from data_pipeline.stages import chain
    from data_pipeline.stages.blend import publish_blend
    from data_pipeline.stages.build import open_build
    from data_pipeline.stages.retro.chain import build_index
    from data_pipeline.stages.retro.chunks import embed_chunks

    given = {
        "output": str(Path(arguments.output or scratch / "out").absolute()),
        "tokenizer": {"name": TOKENIZER},
        "scoring": None,
        "execution": {"device": arguments.device, "workers": arguments.workers},
        "sources": {Path(path).name: {"path": str(Path(path).absolute())} for path in arguments.corpus},
        "retro": {"sequence_length": 2048, "model": arguments.model, "precision": arguments.precision},
    }
    (scratch / "pipeline.yaml").write_text(json.dumps(given))
    settings = load_settings(scratch / "pipeline.yaml", [f"retro.index={arguments.index}"] if arguments.index else [])
    for name in settings.sources:
        with open_build(settings, name) as build:
            chain.index(build)
            embed_chunks(build)
            if meter := build.meters.get("embedding"):
                print(f"{name}: embedded {meter.done:,} chunks, {meter.rate:,.0f} a second", flush=True)
    publish_blend(settings)
    start = time.perf_counter()
    index = build_index(settings)
    size = index.file.size
    print(f"{index.factory}: {index.chunks:,} chunks in {size / 1e6:.0f} MB, {time.perf_counter() - start:.0f} s")
    print(f"recall at 10: {index.recall:.3f}, with nprobe {index.nprobe}, on {index.queries:,} queries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["embedding", "recall"])
    parser.add_argument("--corpus", nargs="+", help="folders or files that the pipeline reads")
    parser.add_argument("--model", default=MODEL, help="a hub name, of a model that takes the mean")
    parser.add_argument("--chunks", type=int, default=2048, help="for embedding: how many in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output", help="for recall: the pipeline's output folder (default: a temporary one)")
    parser.add_argument("--index", help="for recall: a FAISS factory string instead of the default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="CPU cores, for both sides")
    arguments = parser.parse_args()
    if arguments.part == "recall" and not arguments.corpus:
        parser.error("recall needs --corpus")
    with quiet(), tempfile.TemporaryDirectory() as scratch:
        (time_embedding if arguments.part == "embedding" else measure_recall)(arguments, Path(scratch))


if __name__ == "__main__":
    main()
