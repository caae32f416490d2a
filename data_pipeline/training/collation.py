"""Batches from examples that are tokenized already, under GaLore's names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from data_pipeline.errors import UserError

Thing = TypeVar("Thing")


def collate_fn(examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Stacks `input_ids` and `attention_mask` as int64, and drops other keys."""
    import torch

    batch = {}
    for key in ("input_ids", "attention_mask"):
        rows = [torch.as_tensor(example[key], dtype=torch.int64) for example in examples]
        if len(shapes := {tuple(row.shape) for row in rows}) != 1:
            raise UserError(f"A batch needs {key} of one length, and got the shapes {sorted(shapes)}. Pad them first.")
        batch[key] = torch.stack(rows)
    return batch


def batch_fn(examples: Iterable[Mapping[str, Any]], batch_size: int) -> Iterator[dict[str, Any]]:
    """Collated batches. The last may be short."""
    return map(collate_fn, groups(examples, batch_size))


def groups(things: Iterable[Thing], size: int) -> Iterator[list[Thing]]:
    if size < 1:
        raise UserError(f"batch_size={size}: it must be at least 1")
    rest = iter(things)
    return iter(lambda: list(islice(rest, size)), [])
