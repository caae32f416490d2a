import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import processors
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertModel

from data_pipeline.errors import UserError
from data_pipeline.scoring import bert_layers, text_model, two_sided
from data_pipeline.scoring.classifier import Classifier
from data_pipeline.scoring.packed import PackedClassifier
from data_pipeline.store.pretrained import MODEL_FILES, download
from data_pipeline_tests import tiny
from data_pipeline_tests.scoring.classifiers import (
    FAMILIES,
    TEXTS,
    classify,
    naive_logits,
    open_classifier,
    path_of,
    save_classifier,
)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize("family", FAMILIES)
def test_families_agree_with_their_own_forward_pass(family, tmp_path):
    folder = save_classifier(tmp_path, family=family)
    with open_classifier(folder) as classifier:
        values = np.concatenate(list(classifier.classify(TEXTS)))
    expected = naive_logits(folder, TEXTS, classifier.window)[:, 0].numpy()
    assert path_of(classifier) == FAMILIES[family][1], classifier.choice
    assert expected.std() > 0.01
    assert np.abs(values - expected).max() < 1e-4


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v3", "llama", "bloom without padding"])
def test_bf16(family, tmp_path):
    folder = save_classifier(tmp_path, ["bad", "fair", "good"], family)
    with open_classifier(folder, label="fair", precision="bf16") as classifier:
        values = np.concatenate(list(classifier.classify(TEXTS)))
    expected = naive_logits(folder, TEXTS, classifier.window).softmax(1)[:, 1].numpy()
    assert (classifier.precision, path_of(classifier)) == ("bf16", FAMILIES[family][1])
    assert 1e-5 < np.abs(values - expected).max() < 0.02


@pytest.mark.parametrize(("scale", "chosen"), [(0.1, "bf16"), (30, "fp32")])
def test_bf16_is_taken_only_where_it_agrees(bert, tmp_path, monkeypatch, scale, chosen):
    monkeypatch.setattr(text_model, "has_native_bf16", lambda _: True)
    folder = shutil.copytree(bert, tmp_path / "copy")
    weights = load_file(folder / "model.safetensors")
    weights["classifier.weight"] *= scale
    weights["classifier.bias"] += 100  # Which bf16 could not add finely enough.
    save_file(weights, folder / "model.safetensors")
    with open_classifier(folder, precision="auto") as classifier:
        assert classifier.choice.startswith(f"on cpu in {chosen} with packed texts")
        assert ("bf16 with packed texts was not used: its output" in classifier.choice) == (chosen == "fp32")


def test_unsure_probabilities_are_computed_again_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setattr(text_model, "has_native_bf16", lambda _: True)
    folder, texts = save_classifier(tmp_path, ["no", "yes"]), tiny.texts(60, longest=20)
    logits, weights = naive_logits(folder, texts, 256), load_file(folder / "model.safetensors")
    weights["classifier.bias"] -= logits.mean(0).float()
    for name in ("classifier.weight", "classifier.bias"):
        weights[name] *= 12
    save_file(weights, folder / "model.safetensors")
    expected = (12 * (logits - logits.mean(0))).softmax(1)[:, 1].numpy()
    with open_classifier(folder, label="yes", precision="auto") as classifier:
        errors = np.abs(np.concatenate(list(classifier.classify(texts))) - expected)
    assert classifier.choice.startswith("on cpu in bf16, or fp32 where unsure, with packed texts"), classifier.choice
    assert errors[abs(expected - 0.5) < 0.1].max() < 2e-5 < errors.max() < 0.02


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_wrong_fast_path_is_passed_over(bert, monkeypatch, precision):
    monkeypatch.setattr(bert_layers, "attend", lambda *given, **named: two_sided.attend(*given, **named, scaling=1))
    with open_classifier(bert, precision=precision) as classifier:
        assert classifier.choice.startswith(f"on cpu in {precision} with fused layers ({precision} with packed texts")


def test_the_slightest_leak_between_packed_texts_is_found(bert, monkeypatch):
    forward = bert_layers._Layer.forward
    monkeypatch.setattr(
        bert_layers._Layer, "forward", lambda self, x, *a, **k: forward(self, x + 1e-9 * x.roll(1, 1), *a, **k)
    )
    with open_classifier(bert) as classifier:
        assert "packed texts see each other" in classifier.choice


def test_a_tokenizer_that_gives_types(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "copy")
    tokenizer = AutoTokenizer.from_pretrained(folder, model_input_names=["input_ids", "token_type_ids"])
    frame = processors.TemplateProcessing("[CLS]:1 $A [SEP]", special_tokens=[("[CLS]", 0), ("[SEP]", 2)])
    tokenizer.backend_tokenizer.post_processor = frame
    tokenizer.save_pretrained(folder)
    expected = naive_logits(folder, TEXTS, 256)[:, 0].numpy()
    assert np.abs(classify(folder, TEXTS) - expected).max() < 1e-4 < np.abs(classify(bert, TEXTS) - expected).max()


@pytest.mark.parametrize(
    ("family", "wanted", "window"),
    [("bert", None, 256), ("bert", 20, 20), ("roberta", 999, 198), ("bloom without padding", None, 512)],
)
def test_the_window_is_at_most_what_the_model_can_read(family, wanted, window, tmp_path):
    with open_classifier(save_classifier(tmp_path, family=family), window=wanted) as classifier:
        assert classifier.window == window


@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
@torch.inference_mode()
def test_the_average_weighs_windows_by_their_tokens(family, tmp_path):
    folder = save_classifier(tmp_path, ["no", "yes"], family)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    expected = []
    for ids in tokenizer(TEXTS, add_special_tokens=False, verbose=False)["input_ids"]:
        windows = [ids[at : at + 98] for at in range(0, len(ids), 98)]
        values = [model(torch.tensor([[0, *own, 2]])).logits.softmax(1)[0, 1] for own in windows]
        expected.append(np.average(values, weights=list(map(len, windows))))
    assert np.abs(classify(folder, TEXTS, label="yes", window=100, average=True) - expected).max() < 1e-5


def test_a_text_without_tokens_has_no_value(bert):
    with open_classifier(bert) as classifier:
        first, last = classifier.classify([""] * classifier.group + ["a", " \n\ufffd", "b"])
        assert not list(classifier.classify([]))
    assert np.isnan(first).all() and np.isnan(last).tolist() == [False, True, False]


@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
def test_a_groups_bits_depend_on_its_texts_alone(family, tmp_path):
    folder, texts = save_classifier(tmp_path, family=family), tiny.texts(100, longest=40)
    with open_classifier(folder) as classifier:
        groups, size = list(classifier.classify(iter(texts))), classifier.group
    assert [(len(group), group.dtype) for group in groups] == [(size, np.float64)] * 3 + [(100 - 3 * size, np.float64)]
    with open_classifier(folder, workers=3) as classifier, ThreadPoolExecutor(2) as callers:
        resumed = list(callers.map(lambda at: list(classifier.classify(texts[at * size :])), range(4)))
    for at, rest in enumerate(resumed):
        assert np.array_equal(np.concatenate(rest), np.concatenate(groups[at:]))


def test_later_groups_are_begun_early_and_abandoned_on_closing(bert, monkeypatch):
    forward, layers, begun, closed = bert_layers._Layer.forward, count(1), threading.Event(), threading.Event()

    def held(*given, **named):
        if next(layers) == 3:  # The first layer of the second group.
            begun.set()
            assert closed.wait(30)
        return forward(*given, **named)

    with open_classifier(bert) as classifier:
        monkeypatch.setattr(bert_layers._Layer, "forward", held)
        groups = classifier.classify(f"text {number}" for number in count())
        next(groups)
        assert begun.wait(30)
        groups.close()
        closed.set()
    assert next(layers) == 4


def test_a_batch_that_does_not_fit_is_split(bert, monkeypatch):
    forward, expected = BertModel.forward, classify(bert, TEXTS)

    def cramped(self, input_ids, **options):
        if input_ids.numel() > 256:
            raise torch.OutOfMemoryError
        return forward(self, input_ids, **options)

    monkeypatch.setattr(BertModel, "forward", cramped)
    assert np.abs(classify(bert, TEXTS) - expected).max() < 1e-5


def test_an_output_that_is_not_finite_is_an_error(bert, monkeypatch):
    with open_classifier(bert) as classifier, pytest.raises(UserError, match="not finite"):
        monkeypatch.setattr(PackedClassifier, "logits", lambda _, texts: torch.full((len(texts), 1), torch.nan))
        list(classifier.classify(TEXTS))


def test_refusals(bert, tmp_path):
    for options, message in [({"window": 2}, "no room for text"), ({"precision": "int8"}, "Unknown precision")]:
        with pytest.raises(UserError, match=message):
            open_classifier(bert, **options)
    with pytest.raises(UserError, match="does not match its weights"):
        open_classifier(save_classifier(tmp_path / "small", vocab_size=100))
    folder = shutil.copytree(bert, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"id2label": {"0": "no", "1": "yes"}}))
    with pytest.raises(UserError, match="would be random"):
        open_classifier(folder, label="yes")


def test_nothing_is_printed(tmp_path, capfd, recwarn):
    folder = save_classifier(tmp_path, family="gpt2")
    capfd.readouterr()
    recwarn.clear()
    classify(folder, TEXTS)
    assert capfd.readouterr() == ("", "") and not recwarn.list


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "POSITIVE"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", None),
    ],
)
def test_real_models(name, label):
    folder = download(name, MODEL_FILES, "model")
    texts = ["A fine film.", "It was neither good nor bad.", *tiny.texts(4, longest=40), " ".join(TEXTS)]
    with Classifier(folder, label=label) as classifier:
        (values,) = classifier.classify(texts)
    logits = naive_logits(folder, texts, 512)
    expected = (logits.softmax(1)[:, 1] if label else logits[:, 0]).numpy()
    assert (path_of(classifier), classifier.window) == ("packed", 512)
    assert np.abs(values - expected).max() < (0.02 if classifier.precision == "bf16" else 1e-4)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_either_library_of_products_gives_the_same_values(family, tmp_path, monkeypatch):
    folder, values = save_classifier(tmp_path, family=family), []
    for capability in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda capability=capability: capability)
        with open_classifier(folder) as classifier:
            assert path_of(classifier) == "packed"
            values.append(next(classifier.classify(TEXTS)))
    assert np.abs(values[0] - values[1]).max() < 1e-4
