"""The tokenizer that Megatron builds from its flags."""

import json
import logging
import multiprocessing
import os
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from data_pipeline.errors import UserError
from data_pipeline.megatron_tools.tokenizer_flags import SENTENCEPIECE_TYPES, VOCABULARY_TYPES
from data_pipeline.readers.local import stamp
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.pretrained import TOKENIZER_FILES, download, with_companions
from data_pipeline.tokenization.megatron import MegatronTokenizer
from data_pipeline.tokenization.reference import load_reference
from data_pipeline.tokenization.spec import (
    TokenizerSpec,
    cannot_load,
    describe_loaded,
    load_transformers_tokenizer,
    template_of,
)

log = logging.getLogger(__name__)

_GPT2_END = "<|endoftext|>"
_T5_SENTINELS = [f"<extra_id_{number}>" for number in range(100)]


def build_tokenizer(flags: Namespace) -> MegatronTokenizer:
    """`flags` are those of `add_tokenizer_flags`."""
    kind = flags.tokenizer_type
    if kind == "NullTokenizer":
        return MegatronTokenizer(_null(flags))
    if kind in SENTENCEPIECE_TYPES:
        _check_metadata(flags, "sentencepiece")
        return MegatronTokenizer(_sentencepiece(flags))
    if kind == "TikTokenizer":
        _check_metadata(flags, "tiktoken")
        return MegatronTokenizer(_tiktoken(flags))
    _check_metadata(flags, "megatron" if kind in VOCABULARY_TYPES else "huggingface")
    tokenizer = _from_vocabulary(flags) if kind in VOCABULARY_TYPES else _hugging_face(flags)
    return MegatronTokenizer(tokenizer.spec) if flags.tokenizer_hf_no_include_special_tokens else tokenizer


def _hugging_face(flags: Namespace) -> MegatronTokenizer:
    name = _needed(flags, "tokenizer_model")
    local = Path(name).absolute()
    location = with_companions(local) if local.exists() else download(name, TOKENIZER_FILES, "--tokenizer-model")
    if flags.vocab_file or flags.merge_file:
        log.warning("--vocab-file and --merge-file have no effect: the vocabulary is that of %s", name)
    settings = location / "tokenizer_config.json"
    if flags.trust_remote_code and settings.exists() and b'"auto_map"' in settings.read_bytes():
        raise UserError(f"--trust-remote-code: {name} comes with its own tokenizer code, which is never run here.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_describe_in_child, location, name, flags.tokenizer_special_tokens).result()


def _describe_in_child(location: Path, name: str, added: list[str]) -> MegatronTokenizer:
    """transformers is loaded without torch, in half the time, and its memory is free again before the work starts."""
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.update(TRANSFORMERS_VERBOSITY="error", TOKENIZERS_PARALLELISM="false")
    tokenizer = load_transformers_tokenizer(location, name)
    tokenizer.add_special_tokens({"additional_special_tokens": added})
    spec = describe_loaded(tokenizer, location, name, None, not tokenizer.split_special_tokens)
    if spec.folder and added:
        raise UserError(f"--tokenizer-special-tokens: {name} is a Python class; save it with those tokens added.")
    if spec.folder:  # Its vocabulary does not say all that it does, so an edit must show in another way.
        stamps = {file.name: stamp(file.stat()) for pattern in TOKENIZER_FILES for file in location.glob(pattern)}
        spec = msgspec.structs.replace(spec, encoding=fingerprint(spec.encoding, stamps))
    before, after = template_of(tokenizer)
    return MegatronTokenizer(spec, tuple(before), tuple(after))


def _from_vocabulary(flags: Namespace) -> MegatronTokenizer:
    """Built without transformers, which takes longer to import than 100 MB take to encode."""
    from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

    kind, added = flags.tokenizer_type, flags.tokenizer_special_tokens
    is_gpt2 = kind == "GPT2BPETokenizer"
    wanted = {"vocab_file": "vocab.json", "merge_file": "merges.txt"} if is_gpt2 else {"vocab_file": "vocab.txt"}
    if any(getattr(flags, flag) for flag in wanted):
        files = [str(_file(flags, flag)) for flag in wanted]
    else:
        folder = download(VOCABULARY_TYPES[kind], TOKENIZER_FILES, f"{kind} without --vocab-file")
        files = [str(folder / name) for name in wanted.values()]
    tokenizer: Any
    try:
        if is_gpt2:
            tokenizer = ByteLevelBPETokenizer(files[0], files[1])
            tokenizer.add_special_tokens([_GPT2_END, *added])
        else:
            tokenizer = BertWordPieceTokenizer(files[0], lowercase=kind == "BertWordPieceLowerCase")
            tokenizer.add_special_tokens(_T5_SENTINELS if kind == "BertWordPieceCase" else added)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise cannot_load(" and ".join(files), error) from error
    size, end = max(tokenizer.get_vocab().values()) + 1, tokenizer.token_to_id(_GPT2_END if is_gpt2 else "[SEP]")
    definition = tokenizer.to_str()
    spec = TokenizerSpec(definition, None, fingerprint(definition), True, size, None, None, end)
    return MegatronTokenizer(spec) if is_gpt2 else MegatronTokenizer(spec, (tokenizer.token_to_id("[CLS]"),), (end,))


def _sentencepiece(flags: Namespace) -> TokenizerSpec:
    from data_pipeline.tokenization.sentence_piece import describe_sentencepiece

    if flags.tokenizer_special_tokens and not flags.tokenizer_sentencepiece_legacy:
        raise UserError("With SentencePiece, --tokenizer-special-tokens needs --tokenizer-sentencepiece-legacy.")
    spec = describe_sentencepiece(_file(flags, "tokenizer_model"), added=flags.tokenizer_special_tokens)
    if flags.keep_extra_spaces:
        ids = load_reference(spec).encode(["x  y", "x y"])
        if ids[0].tolist() == ids[1].tolist():
            raise UserError(
                f"--no-tokenizer-sentencepiece-ignore-extra-whitespaces is not supported for {flags.tokenizer_model}, "
                "a model that was trained to drop repeated spaces."
            )
    return spec


def _tiktoken(flags: Namespace) -> TokenizerSpec:
    from data_pipeline.tokenization.ranks import describe_ranks, megatron_ranks

    file, special = _file(flags, "tokenizer_model"), flags.tokenizer_special_tokens
    ranks = megatron_ranks(file, flags.tiktoken_pattern, special, flags.tiktoken_num_special_tokens, flags.vocab_size)
    return describe_ranks(ranks, file, eod="</s>", parse_special_tokens=True)


def _null(flags: Namespace) -> TokenizerSpec:
    size = int(_needed(flags, "vocab_size"))
    end = size - 1 if flags.null_tokenizer_eod_id is None else flags.null_tokenizer_eod_id
    if not 0 <= end <= size < 1 << 31:
        raise UserError(f"NullTokenizer: the EOD id ({end:,}) must be from 0 to --vocab-size, and that below 2**31.")
    return TokenizerSpec(None, None, "integers", False, size, None, None, end, "integers")


def _check_metadata(flags: Namespace, library: str) -> None:
    if not flags.tokenizer_metadata:
        return
    try:
        metadata = msgspec.json.decode(_file(flags, "tokenizer_metadata").read_bytes(), type=dict)
    except msgspec.DecodeError as error:
        raise UserError(f"--tokenizer-metadata: {flags.tokenizer_metadata} is not a JSON object ({error})") from None
    if metadata.get("library") != library or not str(metadata.get("class_path") or "megatron.").startswith("megatron."):
        raise UserError(
            f"--tokenizer-metadata: only Megatron's own class for the library '{library}' is supported, "
            f"and {flags.tokenizer_metadata} asks for {json.dumps(metadata)[:200]}"
        )


def _needed(flags: Namespace, name: str) -> str:
    if not (value := getattr(flags, name)):
        raise UserError(f"{flags.tokenizer_type} needs {_flag(name)}.")
    return value


def _file(flags: Namespace, name: str) -> Path:
    if not (file := Path(_needed(flags, name))).is_file():
        raise UserError(f"{_flag(name)}: {file} is not a file.")
    return file


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
