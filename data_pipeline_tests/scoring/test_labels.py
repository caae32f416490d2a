import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from data_pipeline.errors import UserError
from data_pipeline.scoring.labels import output_of

LOGITS = torch.tensor([[0.5, -1.0, 2.0], [900.0, 901.0, -900.0]], dtype=torch.float64)
THREE = {"id2label": {"2": "high", "0": "low", "1": "fair"}}
ONE = {"id2label": {"0": "LABEL_0"}}
MULTI_LABEL = {"problem_type": "multi_label_classification"}


def output(folder, label, config):
    (folder / "config.json").write_text(json.dumps({"architectures": ["BertForSequenceClassification"], **config}))
    return output_of(folder, label, "mine")


@pytest.mark.parametrize(
    ("config", "label", "description", "expected"),
    [
        (ONE, None, "its one output", LOGITS[:, 0]),
        (THREE, "fair", "the probability of fair", LOGITS.softmax(1)[:, 1]),
        (THREE | MULTI_LABEL, "high", "the probability of high", LOGITS.sigmoid()[:, 2]),
        (ONE | MULTI_LABEL, "LABEL_0", "the probability of LABEL_0", LOGITS.sigmoid()[:, 0]),
        (THREE | {"problem_type": "regression"}, "high", "its output high", LOGITS[:, 2]),
        (THREE | {"architectures": None}, "low", "the probability of low", LOGITS.softmax(1)[:, 0]),
    ],
)
def test_the_output_follows_the_kind_of_problem(tmp_path, config, label, description, expected):
    found = output(tmp_path, label, config)
    assert found.description == description
    assert np.allclose(found.of(LOGITS.numpy()), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("config", "label", "message"),
    [
        ({"architectures": ["LlamaForCausalLM"]}, None, r"\(LlamaForCausalLM\) is not a sequence classifier"),
        (THREE | {"architectures": ["BertForTokenClassification"]}, "low", "is not a sequence classifier"),
        (ONE | {"architectures": ["BertModel"]}, None, "is not a sequence classifier"),
        ({"architectures": None}, None, "is not a sequence classifier"),
        (ONE | {"auto_map": {"AutoModelForSequenceClassification": "own.Model"}}, None, "remote code"),
        (THREE, None, "Set label to one of: low, fair, high"),
        ({}, None, "Set label to one of: LABEL_0, LABEL_1"),
        (THREE, "Low", "no label 'Low'. Its labels are: low, fair, high"),
        (ONE, "LABEL_0", "remove the label"),
        ({"id2label": {"0": "same", "1": "same"}}, "same", "several outputs named 'same'"),
    ],
)
def test_refusals(tmp_path, config, label, message):
    with pytest.raises(UserError, match=f"^The model mine .*{message}"):
        output(tmp_path, label, config)


@pytest.mark.parametrize("content", [None, "{", "[]"])
def test_an_unreadable_config(tmp_path, content):
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(UserError, match=r"Cannot read the config\.json of the model mine"):
        output_of(tmp_path, None, "mine")


def test_an_error_is_judged_where_the_probability_is_steepest(tmp_path):
    found, errors = output(tmp_path, "LABEL_1", {}), np.array([[3.0, 3.04]])
    assert found.worst_change(errors) == pytest.approx(found.of(errors)[0] - 0.5, rel=1e-3)


def test_torch_is_not_imported():
    script = "import sys, data_pipeline.scoring.labels; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
