"""Whatever the architecture, losses are those of a naive fp32 loop."""

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaModel

from data_pipeline.scoring import checks, layers
from data_pipeline.scoring.windows import Window
from data_pipeline_tests.scoring.models import (
    FAMILIES,
    WINDOWS,
    naive_losses,
    open_scorer,
    random_windows,
    save_model,
    score,
    token_error,
)


def assert_exact(folder, path, **options):
    with open_scorer(folder, **options) as scorer:
        losses = np.concatenate(list(scorer.score(WINDOWS)))
    assert (scorer.path, scorer.precision) == (path, "fp32")
    assert token_error(losses, naive_losses(folder, WINDOWS), WINDOWS) < 5e-5


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, tmp_path):
    folder, path = save_model(family, tmp_path), FAMILIES[family][0]
    assert_exact(folder, path)
    with open_scorer(folder, precision="bf16") as scorer:
        losses = np.concatenate(list(scorer.score(WINDOWS)))
    assert (scorer.path, scorer.precision) == (path, "bf16")
    assert 0 < token_error(losses, naive_losses(folder, WINDOWS), WINDOWS, shortest=64) < 0.01


def test_without_onednn(llama, monkeypatch):
    """The layers and the head then run the code that they run on a GPU."""
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert not layers.has_onednn(torch.device("cpu"), torch.float32)
    assert_exact(llama, "packed", precision="auto")


def test_a_cpu_without_bf16_instructions_gets_packed_fp32(llama, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True}, raising=False)
    assert_exact(llama, "packed", precision="auto")


def test_auto_takes_bf16_only_where_it_is_accurate(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "has_native_bf16", lambda _: True)
    with open_scorer(llama, precision="auto") as scorer:
        assert scorer.precision == "bf16"
    sensitive = save_model("llama", tmp_path, spread=1.0)
    with open_scorer(sensitive, precision="auto") as scorer:
        assert (scorer.path, scorer.precision) == ("packed", "fp32")
    with open_scorer(sensitive, precision="bf16") as scorer:
        assert (scorer.path, scorer.precision) == ("packed", "bf16")


def test_huge_logits_and_attention_scores(tmp_path):
    folder = save_model("llama", tmp_path, spread=4.0, num_hidden_layers=1)
    windows = random_windows([2] * 50 + [100, 200])
    expected = naive_losses(folder, windows)
    assert expected[:50].max() > 100
    np.testing.assert_allclose(score(folder, windows), expected, rtol=1e-4, atol=1e-3)


def test_unknown_treatment_of_logits_is_replayed_a_few_rows_at_a_time(llama, monkeypatch):
    forward, rows = LlamaForCausalLM.forward, []

    def bent(self, *arguments, **options):
        output = forward(self, *arguments, **options)
        output.logits = output.logits + output.logits.sin()
        rows.append(output.logits.shape[1])
        return output

    monkeypatch.setattr(LlamaForCausalLM, "forward", bent)
    assert_exact(llama, "packed")
    with open_scorer(llama) as scorer:
        rows.clear()
        list(scorer.score(WINDOWS))
    assert 0 < max(rows) <= 128


def test_an_mlp_that_only_looks_familiar_keeps_its_own_code(llama, monkeypatch):
    def clamped(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=1)) * self.up_proj(x))

    monkeypatch.setattr(LlamaMLP, "forward", clamped)
    assert_exact(llama, "packed")


def test_the_faintest_leak_between_windows_rules_out_packing(llama, monkeypatch):
    forward = LlamaMLP.forward

    def leaky(self, x, _unused=None):
        return forward(self, x) + 1e-9 * x.cumsum(1)

    monkeypatch.setattr(LlamaMLP, "forward", leaky)
    assert_exact(llama, "single")


def test_a_model_that_disagrees_when_packed_is_not_packed(llama, monkeypatch):
    forward = LlamaModel.forward

    def counts_rows(self, input_ids, **options):
        output = forward(self, input_ids, **options)
        output.last_hidden_state = output.last_hidden_state * (1 + torch.arange(input_ids.shape[1])[:, None] / 300)
        return output

    monkeypatch.setattr(LlamaModel, "forward", counts_rows)
    assert_exact(llama, "single")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_non_finite_loss_stays_in_its_window(llama, tmp_path, precision):
    model = LlamaForCausalLM.from_pretrained(llama)
    model.get_input_embeddings().weight.data[3] = torch.nan
    model.save_pretrained(tmp_path)
    windows = [*WINDOWS[:3], Window(np.array([0, 20, 3, 21, 22]), 4), *WINDOWS[3:]]
    losses = score(str(tmp_path), windows, precision=precision)
    assert np.isnan(losses[3])
    np.testing.assert_allclose(np.delete(losses, 3), score(llama, WINDOWS, precision=precision), rtol=1e-3)
