"""A training set in phases, each with its own tokens, weights and order.

A source has one stream through all phases, and each phase takes the next stretch of it. So no document comes a second
time before all have come once, and ordering a phase changes when its documents come, not which they are.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import xxhash
from pydantic import NonNegativeFloat

from data_pipeline.config.blend import capped
from data_pipeline.config.section import Count, Section
from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import offsets_of
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.training.blends import normalized
from data_pipeline.training.cache import Arrays, cached
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.loops import blend_order, counted, shuffle
from data_pipeline.training.members import VERSION, Member, SplitPart, laid_out, numbered
from data_pipeline.training.options import Options

Column = Callable[[str, str], np.ndarray]
"""From a source and the name of a column to a number for each of its sequences."""


class Phase(Section):
    tokens: Count
    weights: dict[str, NonNegativeFloat] | None = None
    """By source; those left out give nothing. Default: the blend's."""
    order_by: str | None = None
    """A column of the per-document table, to rise within each source. Default: random order."""
    descending: bool = False


def build_curriculum(
    parts: list[SplitPart],
    phases: Sequence[Phase],
    weights: Mapping[str, float],
    limits: Sequence[float],
    column: Column,
    options: Options,
) -> GPTDataset:
    """`weights` are the default. Over all phases, no part gives more tokens than its limit, but for rounding."""
    plan, left = [], np.array(limits, np.float64)
    for number, phase in enumerate(phases, 1):
        size = phase.tokens // options.sequence_length
        if not size:
            raise UserError(f"Phase {number} has {phase.tokens:,} tokens, which is less than one sample")
        asked = _shares(parts, weights if phase.weights is None else phase.weights, number)
        shares = capped(asked, size * options.sequence_length, left.tolist(), f"Phase {number}")
        left = np.maximum(left - np.array(shares) * size * options.sequence_length, 0)
        plan.append((shares, size))
    name = fingerprint(VERSION, plan)
    *turns, counts = cached(options.cache, name, 3, lambda: _turns(plan))
    members = [
        _member(part, phases, part_counts, partial(column, part.name), options)
        for part, part_counts in zip(parts, counts.T.tolist(), strict=True)
    ]
    return GPTDataset(
        "train", members, options, fingerprint(name, [member.identity for member in members]), tuple(turns)
    )


def _shares(parts: list[SplitPart], weights: Mapping[str, float], number: int) -> list[float]:
    names = [part.name for part in parts]
    if unknown := [name for name in weights if name not in names]:
        raise UserError(f"Phase {number} weighs '{unknown[0]}', and the training sources are {', '.join(names)}")
    if not any(weights.values()):
        raise UserError(f"Phase {number} gives no source a weight")
    return normalized([weights.get(name, 0) for name in names]).tolist()


def _turns(plan: list[tuple[list[float], int]]) -> Arrays:
    """Each item's member and its number there; and for each phase, the items of each member."""
    members, numbers, counts = [], [], []
    before = np.zeros(len(plan[0][0]), np.int64)
    for shares, size in plan:
        turn_members, within = blend_order(np.array(shares), size, np.where(shares, size, 0))
        members.append(turn_members)
        numbers.append(before[turn_members] + within)
        counts.append(counted(turn_members, len(shares)))
        before += counts[-1]
    return np.concatenate(members), np.concatenate(numbers), np.array(counts)


def _member(
    part: SplitPart, phases: Sequence[Phase], counts: list[int], column: Callable[[str], np.ndarray], options: Options
) -> Member:
    epochs, length, size = part.epochs_for(sum(counts), options), options.sequence_length, len(part.sequences)
    spans = list(pairwise(accumulate(counts, initial=0)))
    drawn = [(phase, span) for phase, span, count in zip(phases, spans, counts, strict=True) if count]
    values = {name: column(name) for name in {phase.order_by for phase, _ in drawn} if name}

    def make() -> Arrays:
        chance, stream, items = np.random.RandomState(options.seed), part.repeated(epochs), numbered(sum(counts))
        for epoch in range(epochs):
            shuffle(chance, stream[epoch * size : (epoch + 1) * size])
        offsets = offsets_of(stream >> 32)
        for phase, (first, last) in drawn:
            if not phase.order_by:
                for stretch in _stretches(items, first, last, np.arange(epochs) * part.tokens // length):
                    shuffle(chance, stretch)
                continue
            # A document that two phases share stays where it is.
            start, stop = offsets.searchsorted(first * length), offsets.searchsorted(last * length, "right") - 1
            for stretch in _stretches(stream, int(start), int(stop), np.arange(epochs) * size):
                keys = values[phase.order_by][stretch.astype(np.uint32)]
                stretch[:] = stretch[np.argsort(-keys if phase.descending else keys, kind="stable")]
        return *laid_out(stream), items

    digests = {name: xxhash.xxh3_128_hexdigest(numbers.data) for name, numbers in values.items()}
    orders = [(span, digests.get(phase.order_by or ""), phase.descending) for phase, span in drawn]
    identity = fingerprint(part.identity, options.order, orders)
    return Member(part, identity, *cached(options.cache, identity, 3, make))


def _stretches(array: np.ndarray, start: int, stop: int, cuts: np.ndarray) -> list[np.ndarray]:
    """Views of `array[start:stop]`, divided at `cuts`."""
    return np.split(array[start:stop], cuts[(start < cuts) & (cuts < stop)] - start)
