"""The GPT samples that neighbours belong to."""

from typing import Any

from data_pipeline.config.blend import SPLITS
from data_pipeline.errors import UserError
from data_pipeline.formats.published import BLEND_MANIFEST, Blend
from data_pipeline.retro.published import Samples
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.training import GPTDataset, open_gpt_datasets


def open_samples(root: Place, samples: Samples, **options: Any) -> dict[str, GPTDataset]:
    """Each split that has a share."""
    options |= {"sequence_length": samples.sequence_length, "split": samples.split, "seed": samples.seed}
    datasets = open_gpt_datasets(str(root), samples=samples.counts, **options)
    # Only now, since a run may publish another at any time.
    blend = load_manifest(root / BLEND_MANIFEST, Blend)
    if not blend or blend.fingerprint != samples.blend:
        raise UserError(
            f"The blend in {root} has changed, so its samples are not those that the neighbours were sought for. "
            "`data-pipeline run` finds them anew."
        )
    return {split: dataset for split, dataset in zip(SPLITS, datasets, strict=True) if dataset is not None}
