"""GPT samples straight from a pipeline's output folder, with its blend's weights, budget and EOD."""

import os
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.formats.published import Blend, Dataset
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import open_output
from data_pipeline.training.blends import DEFAULT_SPLIT, Sizes, Splits, build_split, checked_sizes, divided, open_tokens
from data_pipeline.training.cache import Folder
from data_pipeline.training.options import Options, checked


def open_gpt_datasets(
    output: Folder,
    *,
    sequence_length: int,
    split: str = DEFAULT_SPLIT,
    samples: Sizes = (None, None, None),
    **options: Any,
) -> Splits:
    root = open_output(os.fspath(output))
    blend = load_manifest(root / "blend/current.json", Blend)
    if not blend:
        raise UserError(f"{root} has no published blend. Run the pipeline until every source is up to date.")
    first = load_manifest(root / blend.sources[0].source / "current.json", Dataset)
    assert first
    given = checked(Options, sequence_length=sequence_length, eod=first.eod_id, **options)
    datasets = [open_tokens(str(root / source.prefix), given) for source in blend.sources]
    weights = [source.share for source in blend.sources]
    train, valid, test = (
        build_split(parts, None if size is None else weights, size, given) if parts else None
        for parts, size in zip(divided(datasets, split), checked_sizes(samples), strict=True)
    )
    return train, valid, test
