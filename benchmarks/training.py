"""Times the training side beside its peers, after imports: batches, index building and streamed text.

    python -m benchmarks.training CORPUS [--tokenizer NAME]

The datasets have the document lengths of the real text. It needs megatron-core, and 1 GB of scratch space.
"""

import argparse
import logging
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

from benchmarks.texts import texts_of
from data_pipeline.formats.megatron import IndexWriter
from data_pipeline.training import TextLoader, build_gpt_datasets
from data_pipeline.training.collation import groups

with warnings.catch_warnings(action="ignore"):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

LENGTH, SEED, ROUNDS = 2048, 1234, 3
DEFAULTS = {"reset_position_ids": False, "reset_attention_mask": False, "eod_mask_loss": False}
NO_MASK = DEFAULTS | {"reset_position_ids": True, "eod_mask_loss": True, "create_attention_mask": False}
# With the samples to time: a mask makes them far slower.
SETTINGS = {"no mask": (NO_MASK, 8192), "defaults": (DEFAULTS, 512), "all on": (dict.fromkeys(DEFAULTS, True), 128)}


def write_dataset(prefix: Path, documents: list[np.ndarray], tokens: int, *, hollow: bool = False) -> str:
    """Documents drawn at random. A `hollow` one has a sparse `.bin`, which index building does not read."""
    sizes = np.array([len(ids) for ids in documents])
    drawn = np.random.default_rng(list(prefix.name.encode())).integers(len(sizes), size=int(tokens / sizes.mean()))
    with open(f"{prefix}.bin", "wb") as stream:
        stream.writelines(() if hollow else (documents[number] for number in drawn))
        stream.truncate(4 * int(sizes[drawn].sum()))
    with IndexWriter("int32", prefix.parent) as index, open(f"{prefix}.idx", "wb") as stream:
        index.add(sizes[drawn])
        index.write(stream)
    return str(prefix)


def weighted(prefixes: list[str]) -> list[str]:
    return [word for number, prefix in enumerate(prefixes) for word in (str(number + 3), prefix)]


def ours(blend: list[str], samples: int, eod: int, **options):
    sizes = samples, 0, 0
    return build_gpt_datasets(blend, sequence_length=LENGTH, eod=eod, split="100", samples=sizes, **options)[0]


def megatron(blend: list[str], samples: int, eod: int, **options):
    tokenizer = SimpleNamespace(eod=eod, eos=eod, vocab_size=1 << 17, special_tokens_dict={}, unique_identifiers={})
    given = {"random_seed": SEED, "sequence_length": LENGTH, "split": "100", "tokenizer": tokenizer}
    config = GPTDatasetConfig(blend=get_blend_from_list(blend), **given, **options)
    return BlendedMegatronDatasetBuilder(GPTDataset, [samples, 0, 0], lambda: True, config).build()[0]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rates(count: int, *sides: Callable[[], Iterable]) -> str:
    """The sides take turns, and each keeps its best round. The first is the peer."""
    seconds = [[timed(lambda side=side: sum(1 for _ in side())) for side in sides] for _ in range(ROUNDS)]
    peer, own = count / np.min(seconds, axis=0)
    return f"{peer:9,.0f} {own:9,.0f}  ratio {own / peer:.1f}"


def batches(folder: Path, documents: list[np.ndarray], eod: int) -> None:
    blend = weighted([write_dataset(folder / f"text{number}", documents, 20_000_000) for number in range(3)])
    print("Samples a second: megatron-core in a DataLoader, dataset.loader")
    for name, (options, samples) in SETTINGS.items():
        peer, own = megatron(blend, samples, eod, **options), ours(blend, samples, eod, **options)
        expected, got = next(iter(DataLoader(peer, 32))), next(iter(own.loader(32)))
        assert all(torch.equal(got[key], expected[key]) for key in expected)
        for size in (1, 8, 32):
            sides = [partial(islice, loader, samples // size) for loader in (DataLoader(peer, size), own.loader(size))]
            print(f"  {name + f', batches of {size}':32}{rates(samples, *sides)}")


def indices(folder: Path, documents: list[np.ndarray], eod: int) -> None:
    print("Seconds to build indices: megatron-core, build_gpt_datasets without and with a cache to fill")
    for members, samples in ((1, 10**7), (3, 10**7), (100, 10**7), (3, 10**4)):
        scratch = Path(tempfile.mkdtemp(dir=folder))
        tokens = samples * LENGTH // members // 2
        prefixes = [write_dataset(scratch / str(number), documents, tokens, hollow=True) for number in range(members)]
        given = weighted(prefixes) if members > 1 else prefixes, samples, eod
        own, peer = timed(partial(ours, *given)), timed(partial(megatron, *given, **DEFAULTS))
        cached = timed(partial(ours, *given, cache=scratch / "cache"))
        print(
            f"  {f'{samples:,} samples from {members}':32}{peer:9.3f} {own:9.3f} {cached:9.3f}  ratio {peer / own:.1f}"
        )
        shutil.rmtree(scratch)


def plain_batches(texts: list[str], tokenizer, at_once: int) -> Iterator[dict]:
    """GaLore's way is one text a call; whole batches a call are the quickest that transformers offers."""
    for group in groups(texts, 32):
        options = {"max_length": 256, "truncation": True, "padding": "max_length", "return_tensors": "pt"}
        parts = [tokenizer(some, **options) for some in groups(group, at_once)]
        yield {key: torch.cat([part[key] for part in parts]) for key in ("input_ids", "attention_mask")}


def streams(texts: list[str], tokenizer) -> None:
    """Set-up counts. No text comes twice, which would flatter a tokenizer's cache."""
    print("Texts a second, padded to 256, and seconds to the first batch")
    for name, start in {
        "transformers, a text a call": lambda: plain_batches(texts, tokenizer, 1),
        "transformers, 32 texts a call": lambda: plain_batches(texts, tokenizer, 32),
        "TextLoader": lambda: iter(TextLoader(texts, tokenizer, batch_size=32, max_length=256)),
    }.items():
        started = time.perf_counter()
        next(stream := start())
        set_up = time.perf_counter() - started
        rest = timed(partial(list, stream))
        print(f"  {name:32}{len(texts) / (set_up + rest):9,.0f} {set_up:9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a file or folder of real text")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    arguments = parser.parse_args()
    logging.getLogger("megatron").setLevel(logging.ERROR)
    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts, eod = list(dict.fromkeys(islice(texts_of(arguments.corpus), 10_000))), tokenizer.eos_token_id
    encoded = tokenizer(texts[:2000], add_special_tokens=False, verbose=False)["input_ids"]
    documents = [np.array([*ids, eod], np.int32) for ids in encoded]
    print(f"{len(texts):,} texts; {np.mean([len(ids) for ids in documents]):,.0f} tokens a document")
    with tempfile.TemporaryDirectory() as folder:
        batches(Path(folder), documents, eod)
        indices(Path(folder), documents, eod)
    streams(texts, tokenizer)


if __name__ == "__main__":
    main()
