"""Classifying on a GPU where there is one, and as far as that path can be followed without."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from data_pipeline.scoring import attention
from data_pipeline.scoring.packed import PackedClassifier
from data_pipeline.scoring.padded import Text, Way
from data_pipeline_tests.scoring.classifiers import (
    FAMILIES,
    TEXTS,
    naive_logits,
    open_classifier,
    path_of,
    save_classifier,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_family_on_a_gpu(family, tmp_path):
    folder = save_classifier(tmp_path, ["no", "yes"], family)
    for precision, tolerance in [("fp32", 1e-3), ("auto", 0.02)]:
        with open_classifier(folder, label="yes", device="cuda:0", precision=precision) as classifier:
            (values,) = classifier.classify(TEXTS)
        assert path_of(classifier) == FAMILIES[family][1], classifier.choice
        assert (
            np.abs(values - naive_logits(folder, TEXTS, classifier.window).softmax(1)[:, 1].numpy()).max() < tolerance
        )


@needs_gpu
@pytest.mark.parametrize("family", ["bert", "modernbert", "llama"])
def test_groups_from_the_flash_kernel_come_in_order_and_repeat(family, tmp_path):
    folder, texts = save_classifier(tmp_path, ["no", "yes"], family), TEXTS * 300
    with open_classifier(folder, label="yes", device="cuda", precision="bf16") as classifier:
        groups, resumed = (list(classifier.classify(texts[at:])) for at in (0, classifier.group))
    expected = naive_logits(folder, TEXTS, classifier.window).softmax(1)[:, 1].numpy()
    assert classifier.choice == "on cuda in bf16 with packed texts"
    assert np.abs(np.concatenate(groups) - np.tile(expected, 300)).max() < 0.02
    assert np.array_equal(np.concatenate(groups[1:]), np.concatenate(resumed))


@pytest.mark.parametrize(
    ("family", "pooling"),
    [("bert", "first"), ("roberta", "first"), ("distilbert", "first"), ("modernbert", "mean"), ("llama", "last")],
)
def test_a_batch_is_queued_without_waiting_for_the_device(family, pooling, tmp_path, monkeypatch):
    """The meta device holds no values, so reading one raises. It also checks the kernels' arguments and devices."""
    monkeypatch.setattr(attention, "flash_applies", lambda query, _: query.is_meta)
    model = AutoModelForSequenceClassification.from_pretrained(save_classifier(tmp_path, ["no", "yes"], family))
    runner = PackedClassifier(model, Way("bf16", True, "packed"), torch.device("meta"), pooling)
    logits = runner.logits([Text(row, np.arange(5, 5 + length)) for row, length in enumerate([150, 3, 70])])
    assert (logits.shape, logits.dtype) == ((3, 2), torch.float32)
