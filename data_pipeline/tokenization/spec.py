"""A tokenizer reduced to plain data, so that it can be stored, compared and rebuilt without importing transformers."""

from pathlib import Path
from typing import Any

import msgspec

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint

# A lone tokenizer.json does not say which token ends a document.
USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
# Megatron's own limit for 16-bit ids.
UINT16_VOCABULARY = 65_500


class TokenizerSpec(msgspec.Struct, frozen=True):
    definition: str | None
    """The `tokenizers` JSON. None for the few tokenizers that exist only as Python classes."""
    folder: str | None
    """Where such a tokenizer is loaded from."""
    encoding: str
    """Equal for tokenizers that give equal ids."""
    parse_special_tokens: bool
    vocab_size: int
    """The largest id plus one, added tokens included."""
    bos: int | None
    template_bos: int | None
    """The token that the tokenizer's own template puts first."""
    eod: int | None

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size < UINT16_VOCABULARY else "int32"


def load_transformers_tokenizer(location: Path) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    if location.is_file():
        return transformers.PreTrainedTokenizerFast(tokenizer_file=str(location))
    return transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False)


def describe_tokenizer(
    location: Path, *, eod: str | None = None, parse_special_tokens: bool = False, name: str | None = None
) -> TokenizerSpec:
    """`location` is a folder or a `tokenizer.json`; messages call it `name`."""
    name = name or str(location)
    try:
        tokenizer = load_transformers_tokenizer(location)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise UserError(f"Cannot load a tokenizer from {name}: {' '.join(str(error).split())[:300]}") from error
    vocabulary = tokenizer.get_vocab()
    # From a model's config.json alone, transformers builds a tokenizer that knows only its special tokens.
    if not set(vocabulary.values()) - set(tokenizer.all_special_ids):
        raise UserError(f"Cannot load a tokenizer from {name}: it has no vocabulary file")
    if eod is not None and eod not in vocabulary:
        raise UserError(f"tokenizer.eod: {eod!r} is not a token of {name}")
    usual = [token for token in USUAL_END_TOKENS if token in tokenizer.get_added_vocab()]
    end = eod or tokenizer.eos_token or tokenizer.sep_token or (usual[0] if len(usual) == 1 else None)
    eod_id = vocabulary.get(end)

    definition = None
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        definition = _plain_definition(backend.to_str(), {*tokenizer.all_special_ids, eod_id})
    identity = definition | {"decoder": None} if definition else [type(tokenizer).__name__, vocabulary]
    return TokenizerSpec(
        definition=msgspec.json.encode(definition).decode() if definition else None,
        folder=None if definition else str(location),
        encoding=fingerprint(identity, parse_special_tokens, parse_special_tokens and eod_id),
        parse_special_tokens=parse_special_tokens,
        vocab_size=max(vocabulary.values()) + 1,
        bos=tokenizer.bos_token_id,
        template_bos=_template_bos(tokenizer),
        eod=eod_id,
    )


def _plain_definition(text: str, special_ids: set[int | None]) -> dict[str, Any]:
    """Without anything that adds, cuts or randomizes ids."""
    definition = msgspec.json.decode(text) | {"truncation": None, "padding": None, "post_processor": None}
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    for token in definition["added_tokens"]:
        token["special"] |= token["id"] in special_ids
    return definition


def _template_bos(tokenizer: Any) -> int | None:
    bare, framed = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
    return framed[0] if framed[: len(bare)] != bare else None
