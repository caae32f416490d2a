"""The Hugging Face tokenizer itself: it defines the right ids, and gives them wherever gigatoken cannot."""

from pathlib import Path
from typing import Any

import msgspec
import tokenizers

from data_pipeline.tokenization.spec import TokenizerSpec, load_transformers_tokenizer


class Reference:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._tokenizer: Any
        if spec.definition is None:
            self._tokenizer = load_transformers_tokenizer(Path(str(spec.folder)))
            return
        definition = msgspec.json.decode(spec.definition)
        model = definition["model"]
        if not spec.parse_special_tokens and model["type"] in ("Unigram", "WordLevel"):
            _respell_special_words(definition)
        self._tokenizer = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(definition))
        self._tokenizer.encode_special_tokens = not spec.parse_special_tokens
        if model["type"] == "Unigram":
            # The library's JSON parser rounds the scores' last bits, which is enough to break ties the other way.
            vocabulary = [(word, score) for word, score in model["vocab"]]
            self._tokenizer.model = tokenizers.models.Unigram(vocabulary, model["unk_id"], model["byte_fallback"])

    def encode(self, texts: list[str]) -> list[list[int]]:
        """With no special token added."""
        if self._spec.definition is not None:
            return [encoded.ids for encoded in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        split = not self._spec.parse_special_tokens
        return [self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=split) for text in texts]


def decode(spec: TokenizerSpec, ids: list[int]) -> str:
    """With the special tokens spelled out."""
    if spec.definition is None:
        return load_transformers_tokenizer(Path(str(spec.folder))).decode(ids)
    return tokenizers.Tokenizer.from_str(spec.definition).decode(ids, skip_special_tokens=False)


def _respell_special_words(definition: dict[str, Any]) -> None:
    """Unigram and word-level models hold `</s>` as a word like any other, so they would still find it in text.

    It is respelled with a noncharacter, keeping its id.
    """
    model, respelled = definition["model"], {}
    for token in definition["added_tokens"]:
        if token["special"] and token["content"] != model.get("unk_token"):
            respelled[token["content"]] = token["content"] = f"\U0010ffff{token['id']}\U0010ffff"
    if model["type"] == "Unigram":
        model["vocab"] = [(respelled.get(word, word), score) for word, score in model["vocab"]]
    else:
        model["vocab"] = {respelled.get(word, word): number for word, number in model["vocab"].items()}
