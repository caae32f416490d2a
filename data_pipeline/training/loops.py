"""The loops that NumPy cannot express. Long ones are compiled; short ones take less time than importing numba."""

import functools
from collections.abc import Callable

import numpy as np

COMPILE_ABOVE = 500_000


def blend_order(weights: np.ndarray, size: int, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of a blend, its member and its number in that member. No member gives more than its limit."""
    members, numbers = np.empty(size, np.int16), np.empty(size, np.min_scalar_type(max(size, 2**31)))
    loop = _compiled(_take_turns) if size * len(weights) > COMPILE_ABOVE else _take_turns
    loop(weights, limits.astype(np.float64), np.where(limits > 0, 0.0, np.inf), members, numbers)
    return members, numbers


def _take_turns(
    weights: np.ndarray, limits: np.ndarray, counts: np.ndarray, members: np.ndarray, numbers: np.ndarray
) -> None:
    """The member furthest behind its share goes next. A spent one counts as infinitely far ahead."""
    for step in range(len(members)):
        due, chosen, furthest = float(max(step, 1)), 0, -np.inf
        for member in range(len(weights)):
            behind = weights[member] * due - counts[member]
            if behind > furthest:
                chosen, furthest = member, behind
        members[step], numbers[step] = chosen, counts[chosen]
        counts[chosen] += 1
        if counts[chosen] == limits[chosen]:
            counts[chosen] = np.inf


@functools.cache
def _compiled(loop: Callable) -> Callable:
    import numba

    try:
        return numba.njit(loop, cache=True, nogil=True)
    except RuntimeError:  # There is no folder that it may write to.
        return numba.njit(loop, nogil=True)
