"""GPT samples straight from a pipeline's output folder, with its blend's weights, budget, caps and EOD."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_pipeline.config.blend import SPLITS, capped, limit_of
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.published import BLEND_MANIFEST, Blend, Dataset, Ingredient
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups
from data_pipeline.training.blends import DEFAULT_SPLIT, Sizes, Splits, build_split, checked_sizes, divided, open_tokens
from data_pipeline.training.cache import Folder
from data_pipeline.training.curriculum import Phase, build_curriculum
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.members import Part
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
    datasets = {source.source: _dataset(root, source) for source in blend.sources}
    eod = datasets[blend.sources[0].source].eod_id
    given = checked(Options, **{"sequence_length": sequence_length, "eod": eod} | options)
    parts, sizes = _parts(root, blend, split, given), checked_sizes(samples)
    sources = {source.source: source for source in blend.sources}

    def build(own: list[Part], size: int | None) -> GPTDataset:
        shares = {part.name: sources[part.name].share for part in own}
        weights = list(shares.values()) if size is not None else None
        if own[0].split == "train":
            # Counted anew, since what `split` holds out is not there to be read.
            limits = [limit_of(part.tokens, sources[part.name].max_epochs) for part in own]
            budget = blend.token_budget or int(min(sum(part.tokens for part in own), sum(limits)))
            if phases:
                stated = [checked(Phase, **{"tokens": budget, **phase}) for phase in phases]
                return build_curriculum(own, stated, shares, limits, partial(_column, root, datasets), given)
            if size is None and not (size := budget // given.sequence_length):
                raise UserError(f"sequence_length={sequence_length}: training draws only {budget:,} tokens in all")
            weights = capped(list(shares.values()), size * given.sequence_length, limits, "The training set")
        # In Megatron's per-split arguments, a lone prefix is no blend.
        return build_split(own, None if len(own) == 1 and _holds_out(blend) else weights, size, given)

    if phases and sizes[0] is not None:
        raise UserError("The phases say how long training is, so the first of `samples` must be None")
    train, valid, test = (build(own, size) if own else None for own, size in zip(parts, sizes, strict=True))
    return train, valid, test


def _dataset(root: Place, source: Ingredient) -> Dataset:
    """The version that the blend names, which need not be the source's newest."""
    manifest = root / source.prefix.rpartition("/")[0] / "dataset.json"
    if dataset := load_manifest(manifest, Dataset):
        return dataset
    raise DamagedFile(f"{manifest} is missing or damaged. Run the pipeline to make it again.")


def _holds_out(blend: Blend) -> bool:
    return any(source.split != "train" for source in blend.sources)


def _parts(root: Place, blend: Blend, split: str | None, options: Options) -> list[list[Part]]:
    data = {source.source: open_tokens(str(root / source.prefix), options) for source in blend.sources}
    names = [source.source for source in blend.sources_for("train")]
    default = "100" if _holds_out(blend) else DEFAULT_SPLIT
    parts = divided([data[name] for name in names], default if split is None else split, names)
    for which, own in zip(SPLITS[1:], parts[1:], strict=True):
        held = [source.source for source in blend.sources_for(which)]
        if own and held:
            raise UserError(f"split={split!r} gives a share to {which}, which has its own sources: {', '.join(held)}")
        own += [Part(data[name], range(len(data[name])), which, name) for name in held]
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
