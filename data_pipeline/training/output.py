"""GPT samples straight from a pipeline's output folder, with its blend's weights, budget, caps and EOD."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_pipeline.config.blend import SPLITS, capped, limit_of
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.published import BLEND_MANIFEST, DATASET_MANIFEST, Blend, Dataset
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups
from data_pipeline.training.blends import DEFAULT_SPLIT, Sizes, Splits, build_split, checked_sizes, divided, open_tokens
from data_pipeline.training.cache import Folder
from data_pipeline.training.curriculum import Column, Phase, build_curriculum
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.members import SplitPart
from data_pipeline.training.options import Options, checked


def open_gpt_datasets(
    output: Folder,
    *,
    sequence_length: int,
    split: str | None = None,
    samples: Sizes = (None, None, None),
    phases: Sequence[Mapping[str, Any]] = (),
    **options: Any,
) -> Splits:
    """As `build_gpt_datasets`, for the published blend.

    Without a number of samples, the training set draws the blend's tokens, and the others hold each sample once.
    `phases`, each with the keys of `Phase`, make the training set a curriculum.
    """
    if not all(isinstance(phase, Mapping) for phase in phases):
        raise UserError(f"phases={phases!r}: expected a list with a dict for each phase")
    root = open_output(os.fspath(output))
    blend = load_manifest(root / BLEND_MANIFEST, Blend)
    if not (blend and blend.sources):
        raise UserError(
            f"{root} has no published blend. Give a pipeline's `output`, and run it until every source is up to date."
        )
    datasets = {source.source: dataset_at(root, source.prefix) for source in blend.sources}
    eod = datasets[blend.sources[0].source].eod_id
    settings = checked(Options, **{"sequence_length": sequence_length, "eod": eod} | options)
    parts, sizes = _parts(root, blend, split, settings), checked_sizes(samples)
    if phases and sizes[0] is not None:
        raise UserError("The phases say how long training is, so the first of `samples` must be None")
    column = partial(_column, root, datasets)
    train = _training_set(blend, parts[0], sizes[0], phases, column, settings) if parts[0] else None
    valid, test = (
        _blended(blend, held_out, None if size is None else list(_shares(blend, held_out).values()), size, settings)
        if held_out
        else None
        for held_out, size in zip(parts[1:], sizes[1:], strict=True)
    )
    return train, valid, test


def dataset_at(root: Place, prefix: str) -> Dataset:
    """The version that has this prefix, which need not be its source's newest."""
    manifest = root / prefix.rpartition("/")[0] / DATASET_MANIFEST
    if dataset := load_manifest(manifest, Dataset):
        return dataset
    raise DamagedFile(f"{manifest} is missing or damaged. Run the pipeline to make it again.")


def _training_set(
    blend: Blend,
    parts: list[SplitPart],
    size: int | None,
    phases: Sequence[Mapping[str, Any]],
    column: Column,
    options: Options,
) -> GPTDataset:
    shares, length = _shares(blend, parts), options.sequence_length
    # Counted anew, since what `split` holds out is not there to be read.
    sources = zip(parts, blend.sources_for("train"), strict=True)
    limits = [limit_of(part.tokens, source.max_epochs) for part, source in sources]
    budget = blend.token_budget or int(min(sum(part.tokens for part in parts), sum(limits)))
    if phases:
        stated = [checked(Phase, **{"tokens": budget, **phase}) for phase in phases]
        return build_curriculum(parts, stated, shares, limits, column, options)
    if size is None and not (size := budget // length):
        raise UserError(f"sequence_length={length}: training draws only {budget:,} tokens in all")
    weights = capped(list(shares.values()), size * length, limits, "The training set")
    dataset = _blended(blend, parts, weights, size, options)
    if dataset.turns:
        return dataset
    # A lone prefix gives whole epochs. Megatron's trainer stops after `size` of its samples, and so must this set.
    (member,) = dataset.members
    return replace(dataset, members=[replace(member, samples=member.samples[:size])])


def _blended(
    blend: Blend, parts: list[SplitPart], weights: list[float] | None, size: int | None, options: Options
) -> GPTDataset:
    # In Megatron's per-split arguments, a lone prefix is no blend.
    return build_split(parts, None if len(parts) == 1 and _holds_out(blend) else weights, size, options)


def _shares(blend: Blend, parts: list[SplitPart]) -> dict[str, float]:
    shares = {source.source: source.share for source in blend.sources}
    return {part.name: shares[part.name] for part in parts}


def _holds_out(blend: Blend) -> bool:
    return any(source.split != "train" for source in blend.sources)


def _parts(root: Place, blend: Blend, split: str | None, options: Options) -> list[list[SplitPart]]:
    data = {source.source: open_tokens(str(root / source.prefix), options) for source in blend.sources}
    names = [source.source for source in blend.sources_for("train")]
    default = "100" if _holds_out(blend) else DEFAULT_SPLIT
    parts = divided([data[name] for name in names], default if split is None else split, names)
    for which, split_parts in zip(SPLITS[1:], parts[1:], strict=True):
        held = [source.source for source in blend.sources_for(which)]
        if split_parts and held:
            raise UserError(f"split={split!r} gives a share to {which}, which has its own sources: {', '.join(held)}")
        split_parts += [SplitPart(data[name], range(len(data[name])), which, name) for name in held]
    return parts


def _column(root: Place, datasets: Mapping[str, Dataset], source: str, name: str) -> np.ndarray:
    """A column of the per-document table, in the order of the dataset."""
    table, values = root / datasets[source].documents, np.full(datasets[source].kept, np.nan)
    next(read_groups(table, ["position"]))  # Says so if the file is missing or damaged.
    with table.open() as stream:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        numeric = [field.name for field in pq.read_schema(stream) if any(kind(field.type) for kind in kinds)]
    if name not in numeric:
        raise UserError(f"order_by: {source} has no column of numbers named '{name}'; it has {', '.join(numeric)}")
    for group in read_groups(table, list({"position", name})):
        kept = group.filter(pc.is_valid(group["position"]))
        values[kept["position"].to_numpy()] = kept[name].cast(pa.float64(), safe=False).to_numpy()
    if missing := int(np.isnan(values).sum()):
        raise UserError(f"order_by: {missing:,} of the {len(values):,} documents of {source} have no {name}")
    return values
