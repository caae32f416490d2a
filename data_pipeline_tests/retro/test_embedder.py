import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer, BertModel

from benchmarks.retro import plain_loop, save_random_encoder
from data_pipeline.errors import UserError
from data_pipeline.retro import embedder
from data_pipeline.retro.embedder import Embedder
from data_pipeline.scoring import padded, text_model
from data_pipeline.scoring.loading import replica
from data_pipeline_tests import tiny
from data_pipeline_tests.retro.conftest import TINY

TEXTS = tiny.texts(40, longest=60)


def embed(folder, texts=TEXTS, **options):
    with Embedder(folder, **{"device": "cpu", "precision": "fp32", "workers": 1} | options) as opened:
        return opened.embed(texts)


@torch.inference_mode()
def one_at_a_time(folder, pool):
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    body = model.encoder if model.config.is_encoder_decoder else model
    inputs = [tokenizer.encode(text, truncation=True, return_tensors="pt") for text in TEXTS]
    pooled = [pool(body(input_ids=ids).last_hidden_state[0]) for ids in inputs]
    return torch.nn.functional.normalize(torch.stack(pooled)).numpy()


@pytest.fixture
def copy(encoder, tmp_path):
    return shutil.copytree(encoder, tmp_path / "copy")


def state(folder, pooling, *steps):
    modules = [{"type": f"sentence_transformers.models.{step}"} for step in ("Transformer", "Pooling", *steps)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "distilbert", "deberta-v2", "modernbert", "t5"])
def test_families_agree_with_their_own_forward_pass(family, tmp_path):
    folder = save_random_encoder(tmp_path, family, vocabulary=1000, **TINY)
    expected = one_at_a_time(folder, lambda hidden: hidden.mean(0))
    assert np.abs(embed(folder) - expected).max() < 1e-5
    assert (embed(folder, precision="bf16") * expected).sum(1).min() > 0.999


@pytest.mark.parametrize(
    ("stated", "at"),
    [({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, 0), ({"pooling_mode": "lasttoken"}, -1)],
)
def test_the_models_own_pooling_is_followed(copy, stated, at):
    state(copy, stated, "Normalize")
    assert np.abs(embed(copy) - one_at_a_time(copy, lambda hidden: hidden[at])).max() < 1e-5


def test_an_ending_that_is_not_done_here_is_refused_unless_pooling_is_given(encoder, copy):
    state(copy, {"pooling_mode_max_tokens": True})
    with pytest.raises(UserError, match="pooling by max_tokens"):
        embed(copy)
    state(copy, {"pooling_mode_mean_tokens": True}, "Dense")
    with pytest.raises(UserError, match="a Dense layer"):
        embed(copy)
    assert np.array_equal(embed(copy, pooling="mean"), embed(encoder))


def test_empty_texts_give_zeros_and_long_ones_are_cut(encoder, monkeypatch):
    monkeypatch.setattr(embedder, "_TEXTS_AT_ONCE", 2)
    texts = ["", "word " * 5000, " \n\ufffd", "a", "two words"]
    vectors = embed(encoder, texts)
    expected = plain_loop(AutoModel.from_pretrained(encoder), AutoTokenizer.from_pretrained(encoder), texts)
    expected[[0, 2]] = 0
    assert np.abs(vectors - expected).max() < 1e-5
    assert embed(encoder, []).shape == (0, 32)


def test_any_number_of_workers_gives_the_same_bits(encoder):
    assert np.array_equal(*(embed(encoder, TEXTS * 5, precision="auto", workers=workers) for workers in (1, 3)))


def test_bf16_is_taken_only_where_it_agrees(encoder, monkeypatch):
    monkeypatch.setattr(text_model, "has_native_bf16", lambda _: True)
    with Embedder(encoder, device="cpu") as opened:
        assert opened.precision == "bf16"
    forward = BertModel.forward

    def fragile(self, **inputs):
        output = forward(self, **inputs)
        output.last_hidden_state += 0.1 * torch.is_autocast_enabled("cpu")
        return output

    monkeypatch.setattr(BertModel, "forward", fragile)
    with Embedder(encoder, device="cpu") as opened:
        assert opened.precision == "fp32"
        assert opened.choice.startswith("on cpu in fp32 with fused layers (bf16 with fused layers")
        assert "its vectors have a cosine of 0.9" in opened.choice


def test_a_kernel_error_is_not_blamed_on_the_model(encoder, monkeypatch):
    def moved(body, device=None):
        if device and device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return replica(body, device)

    monkeypatch.setattr(text_model, "find_devices", lambda _: [torch.device("cuda", 0)])
    monkeypatch.setattr(padded, "swap_layers", lambda *_, **__: None)
    monkeypatch.setattr(padded, "replica", moved)
    with pytest.raises(UserError, match=r"cannot use the GPU.*no kernel image"):
        embed(encoder)


def test_only_the_pooler_may_lack_weights(encoder, copy):
    weights = {name: value for name, value in load_file(copy / "model.safetensors").items() if "pooler" not in name}
    save_file(weights, copy / "model.safetensors")
    assert np.array_equal(embed(copy), embed(encoder))
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(UserError, match="would be random"):
        embed(copy)


def test_a_model_without_its_tokenizer_is_refused(copy):
    for file in copy.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match="Cannot load the tokenizer"):
        embed(copy)
