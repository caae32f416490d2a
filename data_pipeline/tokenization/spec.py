"""A tokenizer reduced to plain data, so that it can be stored, compared and rebuilt without importing transformers."""

from collections.abc import Container
from pathlib import Path
from typing import Any, Literal

import msgspec

from data_pipeline.errors import UserError
from data_pipeline.store.fingerprint import fingerprint

# A lone tokenizer.json does not say which token ends a document.
USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
# Megatron's own limit for 16-bit ids.
UINT16_VOCABULARY = 65_500


class TokenizerSpec(msgspec.Struct, frozen=True):
    definition: str | None
    """JSON, in a form that depends on `library`. None for the few tokenizers that exist only as Python classes."""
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
    library: Literal["tokenizers", "sentencepiece", "tiktoken", "integers"] = "tokenizers"
    """What defines the right ids."""

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size < UINT16_VOCABULARY else "int32"


def load_transformers_tokenizer(location: Path, name: str | None = None, **options: Any) -> Any:
    """`location` is a folder or a `tokenizer.json`; messages call it `name`. `options` go to `AutoTokenizer`."""
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        if location.is_file():
            return transformers.PreTrainedTokenizerFast(tokenizer_file=str(location))
        return transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False, **options)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise cannot_load(name or location, error) from error


def cannot_load(name: Path | str, cause: Exception | str) -> UserError:
    return UserError(f"Cannot load a tokenizer from {name}: {' '.join(str(cause).split())[:300]}")


def describe_tokenizer(
    location: Path, *, eod: str | None = None, parse_special_tokens: bool = False, name: str | None = None
) -> TokenizerSpec:
    """A Hugging Face tokenizer, from a folder or a `tokenizer.json`. If that file exists, the ids are its own."""
    name = name or str(location)
    has_file = (location / "tokenizer.json").is_file()
    tokenizer = _following_file(location, name) if has_file else load_transformers_tokenizer(location, name)
    return describe_loaded(tokenizer, location, name, eod, parse_special_tokens)


def _following_file(folder: Path, name: str) -> Any:
    """The tokenizer that the folder's `tokenizer.json` defines, completed by what only `AutoTokenizer` knows.

    transformers takes the vocabulary from the file, but the rules that normalize and split text from the tokenizer's
    class, and these need not be the rules that the model was trained with. The class and the folder's other files are
    still needed for the roles of the special tokens, for further added tokens, and for a BOS that the file leaves out.
    """
    from tokenizers.processors import TemplateProcessing

    # Where mistral-common is installed, transformers would turn to it, and it does not list its added tokens.
    rebuilt = load_transformers_tokenizer(folder, name, mistral_format=False)
    tokenizer = load_transformers_tokenizer(folder / "tokenizer.json", name)
    in_file = tokenizer.get_added_vocab()
    added = [token for _, token in sorted(rebuilt.added_tokens_decoder.items())]
    tokenizer.add_tokens([token for token in added if token.content not in in_file])
    for role, token in rebuilt.special_tokens_map.items():
        setattr(tokenizer, role, token)
    tokenizer.extra_special_tokens = [*rebuilt.all_special_tokens, *(token.content for token in added if token.special)]
    if not template_of(tokenizer)[0] and (opening := template_of(rebuilt)[0]):
        bos = tokenizer.convert_tokens_to_ids(rebuilt.convert_ids_to_tokens(opening[0]))
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing("BOS $A", special_tokens=[("BOS", bos)])
    return tokenizer


def describe_loaded(
    tokenizer: Any, location: Path, name: str, eod: str | None, parse_special_tokens: bool
) -> TokenizerSpec:
    vocabulary = tokenizer.get_vocab()
    # From a model's config.json alone, transformers builds a tokenizer that knows only its special tokens.
    if not set(vocabulary.values()) - set(tokenizer.all_special_ids):
        raise cannot_load(name, "it has no vocabulary file")
    check_eod(eod, vocabulary, name)
    end = eod or tokenizer.eos_token or tokenizer.sep_token or usual_end(tokenizer.get_added_vocab())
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
        template_bos=next(iter(template_of(tokenizer)[0]), None),
        eod=eod_id,
    )


def check_eod(eod: str | None, tokens: Container[str], name: Path | str) -> None:
    if eod is not None and eod not in tokens:
        raise UserError(f"tokenizer.eod: {eod!r} is not a token of {name}")


def usual_end(special_tokens: Container[str]) -> str | None:
    usual = [token for token in USUAL_END_TOKENS if token in special_tokens]
    return usual[0] if len(usual) == 1 else None


def _plain_definition(text: str, special_ids: set[int | None]) -> dict[str, Any]:
    """The tokenizer's definition without anything that adds, cuts or randomizes ids."""
    definition = msgspec.json.decode(text) | {"truncation": None, "padding": None, "post_processor": None}
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    for token in definition["added_tokens"]:
        token["special"] |= token["id"] in special_ids
    return definition


def template_of(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that a `transformers` tokenizer puts before and after a text."""
    bare, framed = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
    start = next((at for at in range(len(framed)) if framed[at : at + len(bare)] == bare), 0)
    return framed[:start], framed[start + len(bare) :]
