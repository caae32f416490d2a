"""Embedding on a GPU. Needs only torch, transformers and NumPy."""

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.retro import MINILM, documentation_chunks, plain_loop, save_random_encoder
from data_pipeline.retro.embedder import Embedder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

TEXTS = [text[: 5 + number % 300] for number, text in enumerate(documentation_chunks(5000))]


def expected_of(folder):
    return plain_loop(AutoModel.from_pretrained(folder).cuda(), AutoTokenizer.from_pretrained(folder), TEXTS)


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_vectors_agree_with_the_plain_loop(family, tmp_path):
    folder = save_random_encoder(tmp_path, family, **MINILM)
    expected = expected_of(folder)
    for precision, chosen, least in [("fp32", "fp32", 0.99999), ("auto", "bf16", 0.999)]:
        with Embedder(folder, precision=precision) as embedder:
            vectors = embedder.embed(TEXTS)
        assert embedder.device == "cuda"
        assert embedder.precision == chosen or torch.cuda.get_device_capability() < (8, 0)
        assert (vectors * expected).sum(1).min() > least


def test_a_gpu_that_fills_up_splits_its_batches(tmp_path):
    folder = save_random_encoder(tmp_path, **MINILM)
    expected, before = expected_of(folder), torch.cuda.memory_stats(0)["num_ooms"]
    with Embedder(folder, device="cuda:0", precision="fp32") as embedder:
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(0) + 2**29) / total, 0)
        try:
            vectors = embedder.embed(TEXTS * 2)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert torch.cuda.memory_stats(0)["num_ooms"] > before
    assert (vectors[: len(TEXTS)] * expected).sum(1).min() > 0.99999
