"""The training side beside its peers, after imports: batches, index building and streamed text.

The datasets have the document lengths of the real text. It needs megatron-core, and 1 GB of scratch space.
"""

import logging
import random
import shutil
import timeit
import warnings
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

from benchmarks.comparison import Comparison, best_seconds
from benchmarks.texts import texts_of
from data_pipeline.formats.megatron import IndexWriter
from data_pipeline.scoring.hardware import usable_cores
from data_pipeline.training import TextLoader, build_gpt_datasets
from data_pipeline.training.collation import groups

with warnings.catch_warnings(action="ignore"):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

TOKENIZER, EOD = "openai-community/gpt2", 50256
LENGTH, SEED = 2048, 1234
BATCH_SIZE, INDEXED_SAMPLES = 8, 10**7
DEFAULTS = {"reset_position_ids": False, "reset_attention_mask": False, "eod_mask_loss": False}
RESETS = DEFAULTS | {"reset_position_ids": True, "eod_mask_loss": True}


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    logging.getLogger("megatron").setLevel(logging.ERROR)
    texts = list(dict.fromkeys(islice(texts_of(corpus), 20_000)))
    random.Random(0).shuffle(texts)
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    encoded = tokenizer(texts[:1000], add_special_tokens=False, verbose=False)["input_ids"]
    documents = [np.array([*ids, EOD], np.int32) for ids in encoded]

    blend = weighted([write_dataset(folder / f"text{number}", documents, 20_000_000) for number in range(3)])
    yield batches("GPT batches, no attention mask", blend, 16_384, RESETS | {"create_attention_mask": False})
    yield batches("GPT batches, masked by document", blend, 256, RESETS | {"reset_attention_mask": True})
    for members in (3, 100):
        yield indices(folder / f"blend{members}", documents, members)
    yield stream(texts[:8000])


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


def ours(blend: list[str], samples: int, **options):
    sizes = samples, 0, 0
    return build_gpt_datasets(blend, sequence_length=LENGTH, eod=EOD, split="100", samples=sizes, **options)[0]


def megatron(blend: list[str], samples: int, **options):
    tokenizer = SimpleNamespace(eod=EOD, eos=EOD, vocab_size=1 << 17, special_tokens_dict={}, unique_identifiers={})
    given = {"random_seed": SEED, "sequence_length": LENGTH, "split": "100", "tokenizer": tokenizer}
    config = GPTDatasetConfig(blend=get_blend_from_list(blend), **given, **DEFAULTS | options)
    return BlendedMegatronDatasetBuilder(GPTDataset, [samples, 0, 0], lambda: True, config).build()[0]


def agree(own: dict, peer: dict) -> bool:
    return all(torch.equal(own[key], peer[key]) for key in peer)


def batches(job: str, blend: list[str], samples: int, options: dict) -> Comparison:
    peer = DataLoader(megatron(blend, samples, **options), BATCH_SIZE)
    own = ours(blend, samples, **options).loader(BATCH_SIZE)
    assert all(map(agree, islice(own, 16), peer))
    seconds = best_seconds(partial(deque, peer, 0), partial(deque, own, 0))
    return Comparison(job, f"{samples:,} samples of {LENGTH:,} tokens", "megatron-core in a `DataLoader`", *seconds)


def indices(folder: Path, documents: list[np.ndarray], members: int) -> Comparison:
    """Over two epochs. Both sides fill an empty cache, and the peer has the better of one thread and one a core."""

    def empty_caches() -> None:
        for cache in filter(Path.is_dir, folder.iterdir()):
            shutil.rmtree(cache)

    folder.mkdir()
    tokens = INDEXED_SAMPLES * LENGTH // members // 2
    blend = weighted([write_dataset(folder / f"part{n}", documents, tokens, hollow=True) for n in range(members)])
    own = partial(ours, blend, INDEXED_SAMPLES, cache=folder / "cache")
    peers = [partial(megatron, blend, INDEXED_SAMPLES, num_dataset_builder_threads=n) for n in {1, usable_cores()}]
    got, expected = own(), peers[0]()
    assert np.array_equal(got.turns, [expected.dataset_index, expected.dataset_sample_index])
    for member, theirs in zip(got.members, expected.datasets, strict=True):
        assert np.array_equal(member.order, theirs.document_index)
        assert np.array_equal(member.samples, theirs.shuffle_index)
    own_seconds, *peer_seconds = best_seconds(own, *peers, before=empty_caches)
    shutil.rmtree(folder)
    given = f"{INDEXED_SAMPLES:,} samples from {members} datasets"
    return Comparison("Sample indices", given, "megatron-core", min(peer_seconds), own_seconds)


def stream(texts: list[str]) -> Comparison:
    """One round, with `TextLoader`'s set-up. No text comes twice, which would flatter a tokenizer's cache."""
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, pad_token="<|endoftext|>", split_special_tokens=True)
    # Whole batches a call are the quickest that transformers offers.
    padded = partial(tokenizer, max_length=256, truncation=True, padding="max_length", return_tensors="pt")
    own, peer = [], []
    own_seconds = timeit.timeit(
        lambda: own.extend(TextLoader(texts, tokenizer, batch_size=32, max_length=256)), number=1
    )
    peer_seconds = timeit.timeit(lambda: peer.extend(map(padded, groups(texts, 32))), number=1)
    assert len(own) == len(peer) and all(map(agree, own, peer))
    given = f"{len(texts):,} texts, cut or padded to 256 tokens"
    return Comparison("Batches from streamed text", given, "`transformers`, a batch a call", peer_seconds, own_seconds)
