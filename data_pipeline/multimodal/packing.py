"""Groups samples into packs of a bounded number of tokens."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np

WINDOW = 10_000
"""Samples that are packed among themselves. More would fill the packs no better."""
_CANDIDATES = 48

Chooser = Callable[[list[int], int], list[int]]
"""Given ascending lengths and the room in a pack, the places of some that fit together, in descending order."""


def greedy_knapsack(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Megatron's: each pack takes the longest sample that still fits, until none does. Returns indices."""
    return _packs(lengths, capacity, lambda _lengths, _room: [])


def knapsack(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """The fewer packs of two ways: the greedy one, and the fullest that each pack can be made.

    The first leaves gaps where no sample is short, and the second may use up the short ones too early.
    """
    return min(greedy_knapsack(lengths, capacity), _packs(lengths, capacity, _fullest), key=len)


def shuffled_packs(lengths: np.ndarray, capacity: int, random: np.random.Generator) -> list[list[int]]:
    """Packs of samples that meet by chance, in random order."""
    packs = []
    for window in np.array_split(random.permutation(len(lengths)), max(1, len(lengths) // WINDOW)):
        rows = window.tolist()
        packs += [[rows[at] for at in pack] for pack in knapsack(lengths[window].tolist(), capacity)]
    return [packs[at] for at in random.permutation(len(packs))]


def _packs(given: Sequence[int], capacity: int, choose: Chooser) -> list[list[int]]:
    if len(given) and max(given) > capacity:
        raise ValueError(f"a sample of {max(given):,} tokens does not fit a pack of {capacity:,}")
    order = sorted(range(len(given)), key=given.__getitem__)
    lengths, packs = [int(given[index]) for index in order], []
    while lengths:
        pack, room = [order.pop()], capacity - lengths.pop()
        chosen = iter(choose(lengths, room))
        while (at := next(chosen, bisect_right(lengths, room) - 1)) >= 0:
            pack.append(order.pop(at))
            room -= lengths.pop(at)
        packs.append(pack)
    return packs


def _fullest(lengths: list[int], room: int) -> list[int]:
    """Subset sum over an even spread of those that fit. Bit n of `sums[k]` says that the first k can make n."""
    fitting = bisect_right(lengths, room)
    candidates = range(fitting - 1, -1, -max(1, fitting // _CANDIDATES))
    sums, within = [1], (2 << room) - 1
    for at in candidates:
        sums.append((sums[-1] | sums[-1] << lengths[at]) & within)
        if sums[-1] >> room:
            break
    total, chosen = sums[-1].bit_length() - 1, []
    for count in reversed(range(len(sums) - 1)):
        if not sums[count] >> total & 1:
            chosen.append(candidates[count])
            total -= lengths[candidates[count]]
    return chosen[::-1]
