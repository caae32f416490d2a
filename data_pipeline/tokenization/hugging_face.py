"""The reference for Hugging Face tokenizers."""

import itertools
import string
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.digits import encode_between_digits, has_digit
from data_pipeline.tokenization.fast import encode_with
from data_pipeline.tokenization.interface import Cuts, Encode
from data_pipeline.tokenization.spec import TokenizerSpec, load_transformers_tokenizer

# These change a character by looking no further than the word that it is in, or the ends of the text.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled", "Strip"}
# These split at a space, and some also at the given characters after a letter or digit.
_SIGNS = string.punctuation + "\n"
_SPLITTERS = {"BertPreTokenizer": _SIGNS, "ByteLevel": _SIGNS, "Metaspace": "", "Whitespace": "", "WhitespaceSplit": ""}


class HuggingFace:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._tokenizer: Any
        self._added: list[dict[str, Any]] = []
        self._cuts: Cuts | None = None
        self._fillers: dict[str, int] = {}
        if spec.definition is None:
            self._tokenizer = load_transformers_tokenizer(Path(str(spec.folder)))
            return
        definition = msgspec.json.decode(spec.definition)
        self._added = [dict(token) for token in definition["added_tokens"]]
        self._cuts, self._fillers = _cuts(definition), _fillers(definition, spec.vocab_size)
        model = definition["model"]
        if not spec.parse_special_tokens and model["type"] in ("Unigram", "WordLevel"):
            _respell_special_words(definition)
        self._tokenizer = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(definition))
        self._tokenizer.encode_special_tokens = not spec.parse_special_tokens
        if model["type"] == "Unigram":
            # The library's JSON parser rounds the scores' last bits, which is enough to break ties the other way.
            vocabulary = [(word, score) for word, score in model["vocab"]]
            self._tokenizer.model = tokenizers.models.Unigram(vocabulary, model["unk_id"], model["byte_fallback"])

    def encode(self, texts: list[str]) -> Ragged:
        if self._spec.definition is not None:
            ids = [encoded.ids for encoded in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        else:
            split = not self._spec.parse_special_tokens
            ids = [self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=split) for text in texts]
        return Ragged.from_lists(ids, self._spec.dtype)

    def decode(self, ids: list[int]) -> str:
        if self._spec.definition is None:
            return self._tokenizer.decode(ids)
        return self._decoder.decode(ids, skip_special_tokens=False)

    @cached_property
    def _decoder(self) -> tokenizers.Tokenizer:
        """Not the one that encodes, whose special words may be respelled."""
        return tokenizers.Tokenizer.from_str(self._spec.definition or "")

    def parsed_tokens(self) -> list[str]:
        return [token["content"] for token in self._added]

    def cuts(self) -> Cuts | None:
        return self._cuts

    def load_gigatoken(self) -> Encode | None:
        if self._spec.definition is None:
            return None
        import gigatoken

        sections = msgspec.json.decode(self._spec.definition, type=dict[str, msgspec.Raw])
        added = [token for token in self._added if self._spec.parse_special_tokens or not token["special"]]
        if self._fillers:
            model = msgspec.json.decode(sections["model"], type=dict[str, msgspec.Raw])
            vocabulary = msgspec.json.decode(model["vocab"]) | self._fillers
            sections["model"] = msgspec.Raw(msgspec.json.encode({**model, "vocab": vocabulary}))
        if after_digits := _step_after_digits(sections, added):
            sections["pre_tokenizer"] = msgspec.Raw(msgspec.json.encode(after_digits))
        try:
            fast = gigatoken.Tokenizer.from_json(msgspec.json.encode({**sections, "added_tokens": added}))
        except (RuntimeError, ValueError):
            return None
        encode = partial(encode_with, fast, self._spec.dtype)
        return partial(encode_between_digits, encode) if after_digits else encode


def _step_after_digits(sections: dict[str, msgspec.Raw], added: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The one step that follows `Digits`, if cutting the raw text around each digit does just what `Digits` does.

    It does not where a normalizer comes first, or where a cut could hide or expose one of the `added` tokens.
    """
    steps = _steps(msgspec.json.decode(sections["pre_tokenizer"]), "pretokenizers")
    if len(steps) != 2 or steps[0] != {"type": "Digits", "individual_digits": True} or steps[1]["type"] != "ByteLevel":
        return None
    is_affected = any(token["single_word"] or has_digit(token["content"]) for token in added)
    return None if is_affected or msgspec.json.decode(sections["normalizer"]) else steps[1]


def _fillers(definition: dict[str, Any], size: int) -> dict[str, int]:
    """Spare ids for the bytes that a byte-level vocabulary lacks, as SmolLM2's does. gigatoken wants all 256.

    The reference drops such a byte, so `Fast` disputes each character that has one, and no spare id gets out. That
    holds only without a normalizer, which could make such a character out of two others.
    """
    model, steps = definition["model"], _steps(definition["pre_tokenizer"], "pretokenizers")
    is_byte_level = model["type"] == "BPE" and any(step["type"] == "ByteLevel" for step in steps)
    if not is_byte_level or model["unk_token"] or definition["normalizer"]:
        return {}
    lacking = sorted(set(ByteLevel.alphabet()) - model["vocab"].keys())
    return dict(zip(lacking, itertools.count(size)))


def _cuts(definition: dict[str, Any]) -> Cuts | None:
    """There are some if the model is given each word alone, and the same word whatever stands around it."""
    normalizers = _steps(definition["normalizer"], "normalizers")
    for step in normalizers:
        if step["type"] not in _LOCAL_NORMALIZERS and step.get("pattern") != {"Regex": " {2,}"}:
            return None
    steps = _steps(definition["pre_tokenizer"], "pretokenizers")
    step = next((step for step in steps if step["type"] not in ("Digits", "Punctuation")), {})
    if step.get("type") not in _SPLITTERS or not (step.get("use_regex", True) and step.get("split", True)):
        return None
    # It puts spaces around Chinese characters, which these would join to a space across the cut.
    if step["type"] in ("ByteLevel", "Metaspace") and any(part["type"] == "BertNormalizer" for part in normalizers):
        return None
    # After a digit that an earlier step split off, a sign would get the space that starts a text.
    signs = set() if step.get("add_prefix_space") else set(_SPLITTERS[step["type"]])
    return Cuts(set(), signs, ideographs=len(normalizers) == 1 and normalizers[0].get("handle_chinese_chars", False))


def _steps(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if component is None else component.get(key, [component])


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
