"""Splits and blends, sample for sample as Megatron builds them."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from data_pipeline.config.blend import SPLITS, shares_in
from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.training.cache import Arrays, Folder, cached
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.indexed import IndexedDataset
from data_pipeline.training.loops import blend_order, counted
from data_pipeline.training.members import VERSION, Member, SplitPart, shuffled_member
from data_pipeline.training.options import Options, checked

DEFAULT_SPLIT = "969,30,1"
MOST_MEMBERS = np.iinfo(np.int16).max - 1
THREADS = 4

Sizes = Sequence[int | None]
Splits = tuple[GPTDataset | None, GPTDataset | None, GPTDataset | None]


def build_gpt_datasets(
    blend: Folder | Sequence[Folder | float],
    *,
    sequence_length: int,
    eod: int,
    split: str = DEFAULT_SPLIT,
    samples: Sizes = (None, None, None),
    seed: int = 1234,
    **options: Any,
) -> Splits:
    """The training, validation and test sets; None for a split without a share.

    `blend` is prefixes, or weights and prefixes in turn. `samples` is the least that each set must hold, where None
    means one epoch. `options` are those of `Options`.
    """
    settings = checked(Options, sequence_length=sequence_length, eod=eod, seed=seed, **options)
    prefixes, weights = parse_blend(blend)
    datasets = [open_tokens(prefix, settings) for prefix in prefixes]
    train, valid, test = (
        build_split(parts, weights, size, settings) if parts else None
        for parts, size in zip(divided(datasets, split), checked_sizes(samples), strict=True)
    )
    return train, valid, test


def parse_blend(blend: Folder | Sequence[Folder | float]) -> tuple[list[str], list[float] | None]:
    entries = blend.split() if isinstance(blend, str) else [blend] if isinstance(blend, os.PathLike) else blend
    words = [str(entry).lstrip("\ufeff").strip() for entry in entries]
    numbers = [_number(word) for word in words]
    weights = [number for number in numbers[::2] if number is not None]
    if words and len(words) == 2 * len(weights):
        if not all(0 < weight < math.inf for weight in weights):
            raise UserError(f"The weights of a blend must be finite and above 0, not {weights}")
        return words[1::2], weights
    if not words or any(number is not None for number in numbers):
        raise UserError(f"A blend is prefixes, or a weight before every prefix, not {words}")
    return words, None


def open_tokens(prefix: str, options: Options) -> IndexedDataset:
    data = IndexedDataset(prefix, cache=options.cache)
    if data.index.dtype.kind == "f" or (data.index.modes is not None and data.index.modes.any()):
        raise UserError(f"{prefix} holds images or fractions, and GPT samples need token ids alone")
    if len(data) > np.iinfo(np.uint32).max:
        raise UserError(f"{prefix} has more than 2**32 sequences. Divide it, and blend the parts.")
    if options.eod > np.iinfo(data.index.dtype).max:
        raise UserError(f"{prefix} holds ids of type {data.index.dtype}, so eod={options.eod} cannot be its EOD")
    return data


def divided(datasets: Sequence[IndexedDataset], split: str, names: Sequence[str] = ()) -> list[list[SplitPart]]:
    """For each split, its part of every dataset; nothing if it has no share."""
    try:
        shares = [float(share) for share in shares_in(split)]
    except ValueError as error:
        raise UserError(f"split: {error}") from None
    edges = accumulate(normalized([*shares, 0, 0][:3]).tolist(), initial=0.0)
    named = list(zip(datasets, names or [data.prefix for data in datasets], strict=True))
    return [
        [SplitPart(data, range(round(low * len(data)), round(high * len(data))), which, name) for data, name in named]
        if high > low
        else []
        for which, (low, high) in zip(SPLITS, pairwise(edges), strict=True)
    ]


def checked_sizes(samples: Sizes) -> list[int | None]:
    three = isinstance(samples, Sequence) and len(samples) == 3
    if not three or not all(size is None or (isinstance(size, int | np.integer) and size >= 0) for size in samples):
        raise UserError(f"samples={samples!r}: expected a count or None for each of train, valid and test")
    return [None if size is None else int(size) for size in samples]


def build_split(
    parts: list[SplitPart], weights: Sequence[float] | None, size: int | None, options: Options
) -> GPTDataset:
    split = parts[0].split
    if len(parts) > MOST_MEMBERS:
        raise UserError(f"A blend may have {MOST_MEMBERS:,} datasets, and this one has {len(parts):,}")
    if weights is None and len(parts) == 1:
        member = shuffled_member(parts[0], size, options)
        return GPTDataset(split, [member], options, member.identity)
    if weights is None:
        members, name, turns = _by_size(parts, size, options)
    elif size is None:
        raise UserError(f"A weighted blend needs a number of {split} samples. Give it in `samples`, or 0 for none.")
    else:
        members, name, turns = _by_weight(parts, normalized(weights), size, options)
    return GPTDataset(split, members, options, fingerprint(name, [member.identity for member in members]), turns)


def normalized(weights: Any) -> np.ndarray:
    return np.asarray(weights, np.float64) / np.sum(weights, dtype=np.float64)


def _by_size(parts: list[SplitPart], size: int | None, options: Options) -> tuple[list[Member], str, Arrays]:
    with ThreadPoolExecutor(THREADS) as threads:
        members = list(threads.map(partial(shuffled_member, samples=None, options=options), parts))
    lengths = np.array([len(member) for member in members])
    total = int(lengths.sum())
    return members, *_turns(lengths / max(total, 1), total if size is None else min(size, total), lengths, options)


def _by_weight(
    parts: list[SplitPart], shares: np.ndarray, size: int, options: Options
) -> tuple[list[Member], str, Arrays]:
    targets = [math.ceil(size * share) for share in shares]
    wanted = [math.ceil(target * (1 + options.mid_level_dataset_surplus)) for target in targets]
    with ThreadPoolExecutor(THREADS) as threads:
        # Normalizing again can change the last bits, and with them who wins a tie.
        order = threads.submit(_turns, normalized(shares), sum(targets), np.full(len(parts), sum(targets)), options)
        members = list(threads.map(partial(shuffled_member, options=options), parts, wanted))
    name, turns = order.result()
    for number, drawn in enumerate(counted(turns[0], len(parts))):
        if drawn > len(members[number]):  # The surplus was too small, where Megatron fails.
            members[number] = shuffled_member(parts[number], drawn, options)
    return members, name, turns


def _turns(shares: np.ndarray, size: int, limits: np.ndarray, options: Options) -> tuple[str, Arrays]:
    """The name of the blend's order, and for each item its member and its number there."""
    name = fingerprint(VERSION, shares.tolist(), size, limits.tolist())
    return name, cached(options.cache, name, 2, lambda: blend_order(shares, size, limits))


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None
