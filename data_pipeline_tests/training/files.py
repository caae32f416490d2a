"""Datasets written by megatron-core, and its samples from them."""

import warnings
from types import SimpleNamespace

import numpy as np
import torch

with warnings.catch_warnings(action="ignore"):  # It misses its optional GPU libraries.
    from megatron.core.datasets import indexed_dataset
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

EOD = 999
FLAGS = ("reset_position_ids", "reset_attention_mask", "eod_mask_loss")


def write_documents(prefix, documents, dtype=np.uint16, modes=None):
    builder = indexed_dataset.IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal=modes is not None)
    for number, document in enumerate(documents):
        tokens = [token for sequence in document for token in sequence]
        builder.add_document(np.array(tokens), [len(sequence) for sequence in document], modes and modes[number])
    builder.finalize(f"{prefix}.idx")
    return str(prefix)


def write_lengths(prefix, lengths, dtype=np.uint16, seed=0):
    """Random ids, with an EOD at the end of each sequence that is not empty."""
    chance = np.random.default_rng(seed)
    sequences = [[*chance.integers(1, 50, length - 1), EOD] if length else [] for length in lengths]
    return write_documents(prefix, [[sequence] for sequence in sequences], dtype)


def megatron_datasets(blend, *, samples, eod=EOD, seed=1234, pad=None, per_split=False, **options):
    tokenizer = SimpleNamespace(eod=eod, eos=eod, vocab_size=1000, special_tokens_dict={}, unique_identifiers={})
    if pad is not None:
        tokenizer.pad = pad
    if per_split:
        options["blend_per_split"] = [get_blend_from_list(own) for own in blend]
    else:
        options["blend"] = get_blend_from_list([str(word) for word in blend])
    config = GPTDatasetConfig(random_seed=seed, tokenizer=tokenizer, **dict.fromkeys(FLAGS, False) | options)
    with warnings.catch_warnings(action="ignore"):
        splits = BlendedMegatronDatasetBuilder(GPTDataset, list(samples), lambda: True, config).build()
    for dataset in splits:
        for member in getattr(dataset, "datasets", [] if dataset is None else [dataset]):
            member.masks_and_position_ids_are_cacheable = False  # Or one item's padding leaks into the others.
    return splits


def plain(item):
    return {key: (torch.as_tensor(value).dtype, value.tolist()) for key, value in item.items()}


def items(dataset):
    return None if dataset is None else [plain(dataset[number]) for number in range(len(dataset))]
