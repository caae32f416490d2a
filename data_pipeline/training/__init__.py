"""Training from Megatron datasets with plain PyTorch. PyTorch itself is imported when first needed."""

from data_pipeline.training.blends import build_gpt_datasets
from data_pipeline.training.collation import batch_fn, collate_fn
from data_pipeline.training.dataset import GPTDataset
from data_pipeline.training.indexed import IndexedDataset
from data_pipeline.training.output import open_gpt_datasets
from data_pipeline.training.schedules import get_scheduler
from data_pipeline.training.streaming import TextLoader

__all__ = [
    "GPTDataset",
    "IndexedDataset",
    "TextLoader",
    "batch_fn",
    "build_gpt_datasets",
    "collate_fn",
    "get_scheduler",
    "open_gpt_datasets",
]
