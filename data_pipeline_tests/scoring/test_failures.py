"""Hardware that fails, and libraries that change: the scores stay right, or the error gives the real cause."""

from functools import partial

import numpy as np
import pytest
import torch
from transformers import masking_utils
from transformers.models.llama.modeling_llama import LlamaMLP

from data_pipeline.errors import UserError
from data_pipeline.scoring import attention, checks, hardware, layers, scorer
from data_pipeline_tests.scoring.models import WINDOWS, open_scorer, save_model
from data_pipeline_tests.scoring.test_families import assert_exact

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def fail(error, *_, **__):
    raise error


@pytest.fixture
def devices(monkeypatch, tmp_path):
    """Stands for /dev on a machine where CUDA does not start."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "init", partial(fail, RuntimeError(OLD_DRIVER)))
    (tmp_path / "nvidiactl").touch()
    return tmp_path


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
@pytest.mark.parametrize("sign", ["a device file", "the management library"])
def test_a_gpu_that_cannot_be_used_is_an_error(devices, monkeypatch, sign, device):
    if sign == "a device file":
        (devices / "nvidia0").touch()
    else:
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match=r"driver on your system is too old.*execution\.device to cpu"):
        hardware.find_devices(device)
    assert hardware.find_devices("cpu") == [torch.device("cpu")]


def test_auto_is_the_cpu_where_gpus_are_absent_or_hidden(devices, monkeypatch):
    assert hardware.find_devices("auto") == [torch.device("cpu")]
    (devices / "nvidia0").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.find_devices("auto") == [torch.device("cpu")]


def test_a_kernel_error_at_load_is_not_blamed_on_the_model(llama, monkeypatch):
    monkeypatch.setattr(scorer, "find_devices", lambda _: [torch.device("cuda", 0)])
    monkeypatch.setattr(
        checks.Engine, "__init__", partial(fail, RuntimeError(f"{NO_KERNEL}\nCompile with TORCH_USE_CUDA_DSA"))
    )
    with pytest.raises(UserError, match=f"cannot use the GPU.*{NO_KERNEL}") as raised:
        open_scorer(llama)
    assert "another model" not in str(raised.value) and str(raised.value).count(NO_KERNEL) == 1


def test_a_kernel_error_while_scoring(llama, monkeypatch):
    with open_scorer(llama) as opened:
        monkeypatch.setattr(attention, "_blocked_attention", partial(fail, torch.AcceleratorError(NO_KERNEL)))
        with pytest.raises(UserError, match=NO_KERNEL):
            list(opened.score(WINDOWS))


def test_the_choice_says_why_nothing_faster_was_taken(llama, tmp_path, monkeypatch):
    def choice(folder=llama, **options):
        with open_scorer(folder, **options) as opened:
            return opened.choice

    assert choice() == "on cpu in fp32, by the packed path"
    monkeypatch.setattr(checks, "has_native_bf16", lambda _: False)
    assert choice(precision="auto").endswith("path (bf16 was not used: this CPU lacks its instructions)")
    monkeypatch.setattr(checks, "has_native_bf16", lambda _: True)
    sensitive = save_model("llama", tmp_path, spread=1.0)
    assert "(packed bf16 was not used: its token losses are off by " in choice(sensitive, precision="auto")
    assert choice(sensitive, precision="bf16") == "on cpu in bf16, by the packed path"
    monkeypatch.setattr(attention, "_blocked_attention", partial(fail, RuntimeError(NO_KERNEL)))
    assert choice() == f"on cpu in fp32, by the single path (packed fp32 was not used: {NO_KERNEL})"


def test_a_model_that_agrees_in_no_way_is_refused_with_the_reasons(llama, monkeypatch):
    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: forward(self, x) + torch.randn_like(x))
    monkeypatch.setattr(checks, "require_causal", lambda _: None)
    with pytest.raises(UserError, match=r"token losses are off by .*Choose another model"):
        open_scorer(llama)


@pytest.mark.parametrize(("keyword", "path"), [("local_size", "packed"), ("mask_function", "single")])
def test_a_sliding_window_outlasts_a_renamed_keyword(tmp_path, monkeypatch, keyword, path):
    """Mistral's window here is longer than the probe's."""
    describe = attention._describe_mask
    monkeypatch.setattr(attention, "_describe_mask", lambda **given: describe(renamed=given.pop(keyword), **given))
    assert_exact(save_model("mistral", tmp_path), path)


def test_a_mask_that_is_odd_only_beyond_the_probe_is_not_packed(tmp_path, monkeypatch):
    def in_chunks(size):
        return lambda _batch, _head, query, key: (key <= query) & (key // size == query // size)

    monkeypatch.setattr(masking_utils, "sliding_window_causal_mask_function", in_chunks)
    assert_exact(save_model("mistral", tmp_path), "single")


def test_without_the_private_operators_of_onednn(llama, monkeypatch):
    monkeypatch.setattr(layers, "_onednn_works", layers._onednn_works.__wrapped__)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert_exact(llama, "packed", precision="auto")
    with open_scorer(llama, precision="auto") as opened:
        assert "oneDNN was not used" in opened.choice
        assert np.isfinite(next(opened.score(WINDOWS))).all()
