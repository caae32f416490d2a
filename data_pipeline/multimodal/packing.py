"""Groups samples into packs of a bounded number of tokens."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from data_pipeline.formats.ragged import Ragged, offsets_of
from data_pipeline.tokenization.arrays import gathered

WINDOW = 10_000
"""Samples that are packed among themselves. More would fill the packs no better."""
FULL_ENOUGH = 0.97
_CANDIDATES = 48
_SLACKS_IN_PERCENT = (0, 14, 16, 18)

Chooser = Callable[[list[int], int], list[int]]
"""Given ascending lengths and the room in a pack, the places of some that fit together, in descending order."""


def greedy_knapsack(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Megatron's: each pack takes the longest sample that still fits, until none does. Returns indices."""
    return _packs(lengths, capacity, lambda _lengths, _room: [])


def knapsack(lengths: Sequence[int], capacity: int, slack: int = 0) -> list[list[int]]:
    """The fewer packs of two ways: the greedy one, and filling each pack to within `slack` of its capacity.

    The first leaves gaps where no sample is short, and the second may use up the short ones too early.
    """
    return min(greedy_knapsack(lengths, capacity), _packs(lengths, capacity, partial(_fullest, slack)), key=len)


def slack_for(lengths: np.ndarray, capacity: int) -> int:
    """Where short samples are scarce, gaps in the first packs save them for the later ones. Found by trial."""
    trial = lengths[:: len(lengths) // WINDOW + 1].tolist()
    if sum(trial) >= FULL_ENOUGH * capacity * len(knapsack(trial, capacity)):
        return 0
    slacks = (capacity * percent // 100 for percent in _SLACKS_IN_PERCENT)
    return min(slacks, key=lambda slack: len(knapsack(trial, capacity, slack)))


def shuffled_packs(lengths: np.ndarray, capacity: int, random: np.random.Generator) -> Ragged:
    """Packs of samples that meet by chance, in random order. Each holds indices into `lengths`."""
    members, sizes, slack = [], [], slack_for(lengths, capacity)
    for window in np.array_split(random.permutation(len(lengths)), max(1, len(lengths) // WINDOW)):
        packs = knapsack(lengths[window].tolist(), capacity, slack)
        members.append(window[list(chain.from_iterable(packs))])
        sizes.append(np.array(list(map(len, packs)), np.int64))
    in_order = Ragged(np.concatenate(members), offsets_of(np.concatenate(sizes)))
    return gathered(in_order, random.permutation(len(in_order)))


def _packs(sample_lengths: Sequence[int], capacity: int, choose: Chooser) -> list[list[int]]:
    if len(sample_lengths) and max(sample_lengths) > capacity:
        raise ValueError(f"a sample of {max(sample_lengths):,} tokens does not fit a pack of {capacity:,}")
    order = sorted(range(len(sample_lengths)), key=sample_lengths.__getitem__)
    lengths, packs = [int(sample_lengths[index]) for index in order], []
    while lengths:
        pack, room = [order.pop()], capacity - lengths.pop()
        chosen = iter(choose(lengths, room))
        while (at := next(chosen, bisect_right(lengths, room) - 1)) >= 0:
            pack.append(order.pop(at))
            room -= lengths.pop(at)
        packs.append(pack)
    return packs


def _fullest(slack: int, lengths: list[int], room: int) -> list[int]:
    """Subset sum over an even spread of those that fit, longest first, until at most `slack` of the room is left.

    Bit n of `sums[k]` says that the first k can make n.
    """
    fitting = bisect_right(lengths, room)
    candidates = range(fitting - 1, -1, -max(1, fitting // _CANDIDATES))
    sums, within = [1], (2 << room) - 1
    for at in candidates:
        sums.append((sums[-1] | sums[-1] << lengths[at]) & within)
        if sums[-1] >> max(room - slack, 1):
            break
    total, chosen = sums[-1].bit_length() - 1, []
    for count in reversed(range(len(sums) - 1)):
        if not sums[count] >> total & 1:
            chosen.append(candidates[count])
            total -= lengths[candidates[count]]
    return chosen[::-1]
