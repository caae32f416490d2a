"""The tokenizers that a build uses. Each is reduced to plain data once, and kept in the output folder."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import xxhash
from msgspec.structs import replace

from data_pipeline.errors import UserError
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODELS_FOLDER, TOKENIZER_FILES, Pretrained
from data_pipeline.tokenization.files import describe_any
from data_pipeline.tokenization.spec import TokenizerSpec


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


def training_tokenizer(build: Build) -> StoredTokenizer:
    return _tokenizer(build, model=False)


def model_tokenizer(build: Build) -> StoredTokenizer:
    return _tokenizer(build, model=True)


def stored_tokenizer(build: Build, *, model: bool) -> StoredTokenizer | None:
    """None if no run has used it yet."""
    *_, path = _origin(build, model)
    spec = _load(build.root / path, xxhash.xxh3_128_intdigest((build.root / path).read() or b""))
    return StoredTokenizer(spec, path) if spec else None


def framing(build: Build) -> Framing:
    spec, wanted = training_tokenizer(build).spec, build.settings.tokenizer.bos
    if spec.eod is None:
        raise UserError(f"{build.tokenizer.name} names no token that ends a document. Set tokenizer.eod.")
    if not wanted:
        return Framing(spec.template_bos if wanted is None else None, spec.eod)
    if spec.template_bos is None and spec.bos is None:
        raise UserError(f"tokenizer.bos is true, but {build.tokenizer.name} has no BOS token.")
    return Framing(spec.bos if spec.template_bos is None else spec.template_bos, spec.eod)


def _origin(build: Build, model: bool) -> tuple[Pretrained, dict[str, Any], str]:
    """Its files, the settings that complete them, and where it is stored."""
    pretrained, given = build.model if model else build.tokenizer, build.settings.tokenizer
    assert pretrained
    own = {} if model else given.model_dump(include={"eod", "pattern", "special_tokens"}, exclude_none=True)
    ranks = [own] if own.keys() - {"eod"} else []
    name = fingerprint(VERSIONS["tokenize"], pretrained.identity, own.get("eod"), given.parse_special_tokens, *ranks)
    return (
        pretrained,
        own | {"parse_special_tokens": given.parse_special_tokens},
        f"{MODELS_FOLDER}/tokenizer-{name}.json",
    )


@lru_cache(maxsize=4)
def _load(place: Place, _digest: int) -> TokenizerSpec | None:
    """Checking and parsing the file takes far longer than reading it."""
    return load_manifest(place, TokenizerSpec)


def _tokenizer(build: Build, *, model: bool) -> StoredTokenizer:
    stored = stored_tokenizer(build, model=model)
    if stored and (stored.spec.folder is None or os.path.exists(stored.spec.folder)):
        return stored
    pretrained, settings, path = _origin(build, model)
    spec = describe_any(pretrained.fetch(TOKENIZER_FILES), name=pretrained.name, **settings)
    if spec.folder:  # Its vocabulary does not say all that it does.
        spec = replace(spec, encoding=fingerprint(spec.encoding, pretrained.version))
    if build.root.staging:
        save_manifest(build.root / path, spec, durable=True)
    return StoredTokenizer(spec, path)
