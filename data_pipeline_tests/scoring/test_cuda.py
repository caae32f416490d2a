"""The CUDA path: on a GPU where there is one, and as far as it can be followed without."""

import numpy as np
import pytest
import torch

from data_pipeline.scoring import attention, hardware
from data_pipeline.scoring.engine import Engine, Plan
from data_pipeline.scoring.head import TiledHead, find_logit_rule
from data_pipeline.scoring.loading import load_model
from data_pipeline_tests.scoring.models import (
    FAMILIES,
    WINDOW,
    WINDOWS,
    naive_losses,
    open_scorer,
    random_windows,
    save_model,
    token_error,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_family_on_a_gpu(family, tmp_path):
    folder = save_model(family, tmp_path)
    expected = naive_losses(folder, WINDOWS)
    for precision, tolerance in [("fp32", 1e-3), ("bf16", 0.01)]:
        with open_scorer(folder, device="cuda:0", precision=precision) as scorer:
            losses = np.concatenate(list(scorer.score(WINDOWS)))
        assert (scorer.device, scorer.path) == ("cuda:0", FAMILIES[family][0])
        assert token_error(losses, expected, WINDOWS, shortest=64) < tolerance


@needs_gpu
def test_losses_beyond_the_range_of_exp_on_a_gpu(tmp_path):
    folder = save_model("llama", tmp_path, spread=4.0)
    expected = naive_losses(folder, WINDOWS)
    assert expected[0] / WINDOWS[0].scored > 100
    with open_scorer(folder, device="cuda:0") as scorer:
        assert np.allclose(np.concatenate(list(scorer.score(WINDOWS))), expected, rtol=1e-3)


@needs_gpu
def test_batches_from_all_gpus_come_in_order(llama):
    with open_scorer(llama, device="auto", precision="auto") as scorer:
        batches = list(scorer.score(WINDOWS * 1000))
    assert scorer.device == "cuda"
    assert len(batches) > 10
    expected = np.tile(naive_losses(llama, WINDOWS), 1000)
    assert token_error(np.concatenate(batches), expected, WINDOWS * 1000, shortest=64) < 0.01


@needs_gpu
def test_a_gpu_that_fills_up_splits_its_batches(llama):
    windows = random_windows([WINDOW]) * 400
    with open_scorer(llama, device="cuda:0") as scorer:
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(0) + 2**28) / total, 0)
        try:
            losses = np.concatenate(list(scorer.score(windows)))
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert torch.cuda.memory_stats(0)["num_ooms"] > 0
    assert token_error(losses, naive_losses(llama, windows[:1]), windows) < 1e-3


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral", "phi"])
def test_a_batch_is_queued_without_waiting_for_the_device(family, tmp_path, monkeypatch):
    """The meta device holds no values, so reading one raises. It also checks the kernels' arguments and devices."""
    monkeypatch.setattr(attention, "flash_applies", lambda query, _: query.is_meta)
    monkeypatch.setattr(TiledHead, "_mended", lambda _, losses, *__: losses)  # The last step, which does wait.
    model = load_model(save_model(family, tmp_path))
    engine = Engine(model, Plan("packed", "bf16", find_logit_rule(model), 0), torch.device("meta"))
    losses = engine.token_losses(WINDOWS)
    assert (losses.shape, losses.dtype) == ((sum(window.scored for window in WINDOWS),), torch.float32)


def test_devices_and_batch_size_follow_the_gpus(llama, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: ([2**36, 2**27][device.index], 2**36))
    found = {name: [str(device) for device in hardware.find_devices(name)] for name in ("auto", "cuda:1", "cpu")}
    assert found == {"auto": ["cuda:0", "cuda:1"], "cuda:1": ["cuda:1"], "cpu": ["cpu"]}
    config = load_model(llama).config
    assert hardware.batch_tokens(hardware.find_devices("cuda:0"), config) == 65536
    assert hardware.batch_tokens(hardware.find_devices("cuda"), config) == 8192
