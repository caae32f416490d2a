"""The tokenizers that a source uses. Each is reduced to plain data once, and kept in the output folder."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import xxhash
from msgspec.structs import replace

from data_pipeline.errors import UserError
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODELS_FOLDER, TOKENIZER_FILES, Pretrained
from data_pipeline.tokenization.files import describe_any
from data_pipeline.tokenization.spec import TokenizerSpec

VERSION = 1
"""The version of the stored form. Published datasets name a stored tokenizer by its path, which holds this."""


@dataclass(frozen=True)
class StoredTokenizer:
    spec: TokenizerSpec
    path: str
    """Relative to the output folder."""


@dataclass(frozen=True)
class Framing:
    """What goes around each document's ids in the dataset."""

    bos: int | None
    eod: int

    @property
    def length(self) -> int:
        return 1 if self.bos is None else 2


def tokenizer_of(context: TextContext, model: Pretrained | None = None) -> StoredTokenizer:
    """The `model`'s own, or else the one for training."""
    stored = stored_tokenizer(context, model)
    is_usable = stored and (stored.spec.folder is None or os.path.exists(stored.spec.folder))
    stored = stored if stored and is_usable else described_anew(context, model)
    if context.output.staging and not is_usable:
        save_manifest(context.output / stored.path, stored.spec, durable=True)
    return stored


def described_anew(context: TextContext, model: Pretrained | None = None) -> StoredTokenizer:
    """Describes the tokenizer from its own files, without storing it."""
    pretrained, settings, path = _origin(context, model)
    spec = describe_any(pretrained.fetch(TOKENIZER_FILES), name=pretrained.name, **settings)
    if spec.folder:  # Its vocabulary does not say all that it does.
        spec = replace(spec, encoding=fingerprint(spec.encoding, pretrained.version))
    return StoredTokenizer(spec, path)


def stored_path(context: TextContext, model: Pretrained | None = None) -> str:
    return _origin(context, model)[2]


def stored_tokenizer(context: TextContext, model: Pretrained | None = None) -> StoredTokenizer | None:
    """None if no run has used it yet."""
    path = stored_path(context, model)
    spec = _load(context.output / path, xxhash.xxh3_128_intdigest((context.output / path).read() or b""))
    return StoredTokenizer(spec, path) if spec else None


def framing(context: TextContext) -> Framing:
    spec, wanted = tokenizer_of(context).spec, context.settings.tokenizer.bos
    if spec.eod is None:
        raise UserError(f"{context.tokenizer.name} names no token that ends a document. Set tokenizer.eod.")
    if not wanted:
        return Framing(spec.template_bos if wanted is None else None, spec.eod)
    if spec.template_bos is None and spec.bos is None:
        raise UserError(f"tokenizer.bos is true, but {context.tokenizer.name} has no BOS token.")
    return Framing(spec.bos if spec.template_bos is None else spec.template_bos, spec.eod)


def _origin(context: TextContext, model: Pretrained | None) -> tuple[Pretrained, dict[str, Any], str]:
    """The tokenizer's files, the settings that complete them, and where it is stored."""
    pretrained, settings = model or context.tokenizer, context.settings.tokenizer
    options = {} if model else settings.model_dump(include={"eod", "pattern", "special_tokens"}, exclude_none=True)
    ranks = [options] if options.keys() - {"eod"} else []
    name = fingerprint(VERSION, pretrained.identity, options.get("eod"), settings.parse_special_tokens, *ranks)
    options["parse_special_tokens"] = settings.parse_special_tokens
    return pretrained, options, f"{MODELS_FOLDER}/tokenizer-{name}.json"


@lru_cache(maxsize=4)
def _load(place: Place, _digest: int) -> TokenizerSpec | None:
    """Checking and parsing the file takes far longer than reading it."""
    return load_manifest(place, TokenizerSpec)
