"""Retrieval for Retro: chunks, their embeddings, a FAISS index, and GPT samples with their neighbours."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_pipeline.retro.dataset import RetroDataset

__all__ = ["RetroDataset"]


def __getattr__(name: str) -> Any:
    """Imported on demand, so that the embedder runs on a host with only torch, transformers and NumPy."""
    if name != "RetroDataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from data_pipeline.retro.dataset import RetroDataset

    return RetroDataset
