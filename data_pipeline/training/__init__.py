"""Training from Megatron datasets with plain PyTorch. PyTorch itself is imported when first needed."""

from data_pipeline.training.blends import build_gpt_datasets
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.indexed import IndexedDataset
from data_pipeline.training.output import open_gpt_datasets

__all__ = ["GPTDataset", "IndexedDataset", "build_gpt_datasets", "open_gpt_datasets"]
