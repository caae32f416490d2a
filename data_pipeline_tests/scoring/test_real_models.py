"""The promised accuracy, on pretrained models and real text, with the precision that the scorer chooses."""

from pydoc_data.topics import topics

import numpy as np
import pytest
from transformers import AutoTokenizer

from data_pipeline.scoring.hardware import find_devices, has_native_bf16
from data_pipeline.scoring.scorer import Scorer
from data_pipeline.scoring.windows import Windowing
from data_pipeline_tests.scoring.models import naive_losses


@pytest.mark.hub
@pytest.mark.parametrize(
    ("model", "precision"),
    [("HuggingFaceTB/SmolLM2-135M", "bf16"), ("distilbert/distilgpt2", "bf16"), ("EleutherAI/pythia-70m", "fp32")],
)
def test_perplexity_is_close_to_fp32(model, precision):
    tokenizer = AutoTokenizer.from_pretrained(model)
    texts = [text for _, text in sorted(topics.items()) if len(text) > 4000]
    # The shortest documents that the promise covers are the hardest.
    windows = [
        Windowing(1024).cut(np.array(tokenizer.encode(text[:4000])[:length]), 0, tokenizer.bos_token_id)
        for text, length in zip(texts, [64] * 12 + [200, 700], strict=False)
    ]
    with Scorer(model, window=1024) as scorer:
        losses = np.concatenate(list(scorer.score(windows)))
    assert scorer.path == "packed"
    assert scorer.precision == (precision if has_native_bf16(find_devices("auto")[0]) else "fp32")
    errors = np.abs(np.expm1((losses - naive_losses(model, windows)) / [window.scored for window in windows]))
    assert errors.max() < 0.03
    assert np.median(errors) < 0.005
