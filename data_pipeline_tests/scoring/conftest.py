import pytest

from data_pipeline.scoring.hardware import torch_threads
from data_pipeline_tests.scoring.models import save_model


@pytest.fixture(autouse=True)
def _plain_torch(monkeypatch):
    """References fetch no kernels, and use one thread: on a busy machine more make tiny models many times slower."""
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")
    with torch_threads(1):
        yield


@pytest.fixture(scope="session")
def llama(tmp_path_factory: pytest.TempPathFactory) -> str:
    return save_model("llama", tmp_path_factory.mktemp("llama"))
