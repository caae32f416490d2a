"""The scorer's contract: order, determinism, laziness, ending, and errors."""

import itertools
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import T5Config
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaModel

from data_pipeline.errors import UserError
from data_pipeline.scoring.engine import abandoned
from data_pipeline.scoring.hardware import torch_threads
from data_pipeline.scoring.windows import Window
from data_pipeline_tests.scoring.models import (
    VOCABULARY,
    WINDOW,
    WINDOWS,
    naive_losses,
    open_scorer,
    random_windows,
    save_model,
    score,
    token_error,
)

MANY = random_windows(np.random.default_rng(1).integers(2, WINDOW, size=60).tolist())


@pytest.fixture
def copy(llama, tmp_path) -> Path:
    return Path(shutil.copytree(llama, tmp_path / "model"))


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resuming_with_any_number_of_workers_gives_the_same_bits(tmp_path, precision):
    folder = save_model("llama", tmp_path, spread=0.03, hidden_size=256, intermediate_size=1024, head_dim=64)
    with open_scorer(folder, workers=1, precision=precision) as scorer:
        batches = list(scorer.score(MANY))
    assert len(batches) > 5
    assert {batch.dtype for batch in batches} == {np.dtype(np.float64)}
    for workers, done in [(2, 0), (3, 1), (5, 4)]:
        with open_scorer(folder, workers=workers, precision=precision) as scorer:
            resumed = list(scorer.score(MANY[sum(map(len, batches[:done])) :]))
        assert [batch.tobytes() for batch in resumed] == [batch.tobytes() for batch in batches[done:]]


def test_batched_equals_alone(llama):
    with open_scorer(llama) as scorer:
        together = np.concatenate(list(scorer.score(MANY)))
        alone = np.concatenate([next(scorer.score([window])) for window in MANY])
    assert token_error(together, alone, MANY) < 1e-5


def test_narrow_read_only_tokens_and_no_windows(llama):
    narrow = [Window(window.tokens.astype(np.uint16), window.scored) for window in WINDOWS]
    for window in narrow:
        window.tokens.flags.writeable = False
    assert score(llama, narrow).tolist() == score(llama, WINDOWS).tolist()
    with open_scorer(llama) as scorer:
        assert list(scorer.score([])) == []


def test_a_window_longer_than_a_batch_and_the_shortest_window(tmp_path):
    folder = save_model("llama", tmp_path, max_position_embeddings=4096)
    for size in (2500, 2):
        windows = random_windows([2, size, 2])
        assert token_error(score(folder, windows, window=size), naive_losses(folder, windows), windows) < 5e-5


def test_windows_are_read_only_a_little_ahead(llama):
    taken = itertools.count()
    with open_scorer(llama, workers=2) as scorer:
        next(scorer.score(WINDOWS[0] for _ in taken))
    assert next(taken) < 50


@pytest.mark.parametrize("closed", ["generator", "scorer"])
def test_closing_stops_a_batch_at_the_next_layer(llama, monkeypatch, closed):
    forward, running, layers = LlamaDecoderLayer.forward, threading.Event(), []

    def held(self, *arguments, **options):
        layers.append(self)
        if len(layers) == 3:  # The first of the second batch's two layers.
            running.set()
            abandoned.get().wait(30)
        return forward(self, *arguments, **options)

    with open_scorer(llama, workers=1) as scorer:
        monkeypatch.setattr(LlamaDecoderLayer, "forward", held)
        batches = scorer.score(MANY)
        next(batches)
        assert running.wait(30)
        if closed == "generator":
            batches.close()
            next(scorer.score(WINDOWS[:1]))
    assert len(layers) == (5 if closed == "generator" else 3)


def test_nothing_is_printed_and_nothing_left_behind(tmp_path, capfd, recwarn):
    folder = save_model("mamba", tmp_path)
    capfd.readouterr()
    with torch_threads(3):
        score(folder, WINDOWS, workers=2, probe=None)
        seen = [torch.get_num_threads()]
        later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
        later.start()
        later.join()
    assert seen == [3, 3]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("scoring")]
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_a_batch_that_does_not_fit_is_split(llama, monkeypatch):
    forward, room = LlamaModel.forward, 320

    def cramped(self, input_ids, **options):
        if input_ids.numel() > room:
            raise torch.OutOfMemoryError
        return forward(self, input_ids, **options)

    monkeypatch.setattr(LlamaModel, "forward", cramped)
    assert token_error(score(llama, WINDOWS), naive_losses(llama, WINDOWS), WINDOWS) < 5e-5
    room = 200
    with pytest.raises(UserError, match="smaller window"):
        score(llama, WINDOWS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "Unknown device 'tpu'"),
        ({"device": "cuda:99"}, "cuda:99 is not available"),
        ({"precision": "fp8"}, "Unknown precision 'fp8'"),
        ({"workers": 0}, "1 or more"),
        ({"window": 513}, "longer than the 512"),
        ({"probe": np.array([0, 1, VOCABULARY])}, f"token id {VOCABULARY}"),
    ],
)
def test_bad_options(llama, options, message):
    with pytest.raises(UserError, match=message):
        open_scorer(llama, **options)


def test_a_token_beyond_the_embedding(llama):
    with pytest.raises(UserError, match=f"token id {VOCABULARY}"):
        score(llama, [*WINDOWS, Window(np.array([0, VOCABULARY]), 1)])


def test_models_that_are_not_causal(tmp_path):
    T5Config().save_pretrained(tmp_path / "t5")
    for folder in (str(tmp_path / "t5"), save_model("bert", tmp_path / "bert", spread=0.0)):
        with pytest.raises(UserError, match="not a causal language model"):
            open_scorer(folder)


def test_pickled_weights_are_not_read(copy):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        open_scorer(str(copy))


def test_weights_cut_short(copy):
    file = copy / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match="safetensors"):
        open_scorer(str(copy))


def test_missing_weights(copy):
    weights = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    del weights["lm_head.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(UserError, match=r"lm_head\.weight.*random"):
        open_scorer(str(copy))


def test_weights_of_another_shape(copy):
    edit_config(copy, intermediate_size=64)
    with pytest.raises(UserError, match="random"):
        open_scorer(str(copy))


def test_remote_code_is_not_run(copy):
    edit_config(copy, model_type="homemade", auto_map={"AutoConfig": "homemade.Config"})
    (copy / "homemade.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(UserError, match="remote code"):
        open_scorer(str(copy))


def test_the_attention_that_a_config_names_is_ignored(llama, copy):
    edit_config(copy, attn_implementation="no_such_kernel", _attn_implementation="no_such_kernel")
    assert score(str(copy), WINDOWS).tolist() == score(llama, WINDOWS).tolist()


def test_no_kernels_come_from_the_hub(llama, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS")
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("asked for kernels"))
    score(llama, WINDOWS)
    assert "USE_HUB_KERNELS" not in os.environ


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(UserError, match=r"config\.json"):
        open_scorer(str(tmp_path))
