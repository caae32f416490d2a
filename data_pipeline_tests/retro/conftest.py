import pytest

from benchmarks.retro import save_random_encoder
from data_pipeline.scoring.hardware import torch_threads

TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def _one_thread():
    """On a busy machine more threads make tiny models many times slower."""
    with torch_threads(1):
        yield


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A folder with a random BERT."""
    return save_random_encoder(tmp_path_factory.mktemp("encoder"), vocabulary=1000, initializer_range=0.1, **TINY)


@pytest.fixture
def retro(unscored, encoder, monkeypatch):
    """A project with a `retro` section, small blocks and no plots. Its source has no files yet."""
    monkeypatch.setattr("data_pipeline.reports.distributions.draw_distributions", lambda *_: {})
    monkeypatch.setattr("data_pipeline.reports.mix.draw_mix", lambda *_: b"no plot")
    for stage in ("chunks", "neighbors"):
        monkeypatch.setattr(f"data_pipeline.stages.retro.{stage}.BLOCK_CHUNKS", 64)
    monkeypatch.setattr("data_pipeline.stages.retro.index.BLOCKS_PER_PART", 2)
    given = {"sequence_length": 64, "chunk_length": 16, "split": "80,20", "model": str(encoder), "precision": "fp32"}
    unscored.configure(retro=given, execution={"device": "cpu", "workers": 1})
    return unscored
