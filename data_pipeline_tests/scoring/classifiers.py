"""Tiny random classifiers of many families, and the naive loop that their outputs are compared with."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.retro import save_word_pieces
from data_pipeline.scoring.classifier import Classifier
from data_pipeline_tests import tiny

_SHAPE = {"vocab_size": 1000, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_ENCODER = {"intermediate_size": 48, "pad_token_id": 1}
_DECODER = {"intermediate_size": 48, "num_key_value_heads": 1, "max_position_embeddings": 300}
_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 16}
_MODERN = {
    **_ENCODER,
    "local_attention": 40,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "cls_token_id": 0,
    "sep_token_id": 2,
}

FAMILIES = {
    "bert": ("bert", "packed", _ENCODER),
    "distilbert": ("distilbert", "packed", {"hidden_dim": 48, "pad_token_id": 1}),
    "roberta": ("roberta", "packed", {**_ENCODER, "max_position_embeddings": 200}),  # Less than its tokenizer's.
    "xlm-roberta": ("xlm-roberta", "packed", _ENCODER),
    "electra": ("electra", "packed", {**_ENCODER, "embedding_size": 16}),
    "modernbert": ("modernbert", "packed", {**_MODERN, "classifier_pooling": "cls"}),
    "modernbert by the mean": ("modernbert", "packed", {**_MODERN, "classifier_pooling": "mean"}),
    "deberta-v3": ("deberta-v2", "padded", {**_ENCODER, **_RELATIVE, "pooler_hidden_size": 32}),
    "llama": ("llama", "packed", {**_DECODER, "pad_token_id": 0}),
    "llama without padding": ("llama", "packed", {**_DECODER, "pad_token_id": None}),
    "gpt2": ("gpt2", "packed", {"n_positions": 300, "pad_token_id": 15}),  # A full stop, with which texts end.
    "gpt2 without padding": ("gpt2", "packed", {"n_positions": 300}),
    "bloom without padding": ("bloom", "single", {"pad_token_id": None}),  # No attention interface, and no limit.
    "fnet": ("fnet", "single", _ENCODER),  # It mixes padding in.
}
"""To the model type, the path that it should take, and its settings."""

TEXTS = [*tiny.texts(8, longest=50), "a", *tiny.texts(3, seed=1, longest=400), "It ends with a stop."]


def save_classifier(folder, labels=None, family="bert", spread=0.2, **settings):
    """A regressor if there are no `labels`. Weights are far larger than at initialisation, so that texts differ."""
    kind, _, own = FAMILIES.get(family, (family, "", {}))
    if kind in ("llama", "gpt2", "bloom"):
        tiny.save_tokenizer(folder)
    else:
        save_word_pieces(folder, _SHAPE["vocab_size"])
    names = dict(enumerate(labels or ["LABEL_0"]))
    config = AutoConfig.for_model(kind, **{**_SHAPE, **own, **settings}, id2label=names)
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += spread * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


@torch.inference_mode()
def naive_logits(folder, texts, window):
    """Of each text's first `window` tokens."""
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    inputs = [tokenizer(text, truncation=True, max_length=window, return_tensors="pt") for text in texts]
    return torch.cat([model(**each).logits for each in inputs]).double()


def open_classifier(folder, **options):
    return Classifier(folder, **{"device": "cpu", "precision": "fp32", "workers": 1, **options})


def classify(folder, texts, **options):
    with open_classifier(folder, **options) as classifier:
        return np.concatenate(list(classifier.classify(texts)))


def path_of(classifier):
    way = classifier.choice.partition(" (")[0]
    return next((path for path in ("packed", "single") if path in way), "padded")
