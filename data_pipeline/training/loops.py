"""The loops that NumPy cannot express. Long ones are compiled; short ones take less time than importing numba."""

import functools
from collections.abc import Callable

import numpy as np

TURNS_ABOVE = 500_000
SHUFFLE_ABOVE = 1 << 22
BLOCK = 1 << 16


def blend_order(weights: np.ndarray, size: int, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of a blend, its member and its number in that member. No member gives more than its limit."""
    members, numbers = np.empty(size, np.int16), np.empty(size, np.min_scalar_type(max(size, 2**31)))
    loop = _compiled(_take_turns) if _worth_compiling(size * len(weights), TURNS_ABOVE) else _take_turns
    loop(weights, limits.astype(np.float64), np.where(limits > 0, 0.0, np.inf), members, numbers)
    return members, numbers


def shuffle(chance: np.random.RandomState, array: np.ndarray) -> None:
    """As `chance.shuffle(array)`, and leaves `chance` in the same state. Several times faster on a long array."""
    if not (1 < len(array) <= 2**32 and _worth_compiling(len(array), SHUFFLE_ABOVE)):
        chance.shuffle(array)
        return
    last = len(array) - 1
    while last:
        # Each swap takes at least one word, so none is drawn that NumPy would not draw.
        last = _compiled(_swap)(array, last, chance.randint(2**32, size=min(last, BLOCK), dtype=np.uint32))


def counted(turns: np.ndarray, members: int) -> list[int]:
    """How many turns each member has. In blocks, since `bincount` copies its input to 64 bits."""
    counts = (np.bincount(turns[at : at + BLOCK], minlength=members) for at in range(0, len(turns), BLOCK))
    return sum(counts, np.zeros(members, np.int64)).tolist()


def _take_turns(
    weights: np.ndarray, limits: np.ndarray, counts: np.ndarray, members: np.ndarray, numbers: np.ndarray
) -> None:
    """The member furthest behind its share goes next. A spent one counts as infinitely far ahead."""
    behind = np.empty(len(weights))
    # Floats from 0 up have the order of their bits, and only of integers is the maximum found many at a time.
    bits = behind.view(np.int64)
    for step in range(len(members)):
        due, chosen, furthest = float(max(step, 1)), 0, -1
        for member in range(len(weights)):
            behind[member] = weights[member] * due - counts[member]
        for member in range(len(weights)):
            furthest = max(furthest, bits[member])
        if furthest < 0:  # All are ahead, by rounding.
            chosen = int(behind.argmax())
        else:
            while bits[chosen] != furthest:
                chosen += 1
        members[step], numbers[step] = chosen, counts[chosen]
        counts[chosen] += 1
        if counts[chosen] == limits[chosen]:
            counts[chosen] = np.inf


def _swap(array: np.ndarray, last: int, words: np.ndarray) -> int:
    """Goes on with NumPy's shuffle from `last` down, as far as these random words reach.

    Partners are chosen first and swapped afterwards, so that no branch waits for memory.
    """
    mask, chosen = 1, 0
    while mask < last:
        mask = 2 * mask + 1
    for word in words:
        if last - chosen <= mask >> 1:
            mask >>= 1
        words[chosen] = word & mask
        chosen += (word & mask) <= last - chosen
    for step in range(chosen):
        array[last - step], array[words[step]] = array[words[step]], array[last - step]
    return last - chosen


def _worth_compiling(steps: int, above: int) -> bool:
    """Once numba is imported, any loop is."""
    return steps > above or _compiled.cache_info().currsize > 0


@functools.cache
def _compiled(loop: Callable) -> Callable:
    import numba

    try:
        return numba.njit(loop, cache=True, nogil=True)
    except RuntimeError:  # There is no folder that it may write to.
        return numba.njit(loop, nogil=True)
