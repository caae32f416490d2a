"""Megatron's tokenizer flags, for any command that takes them. Quick to import."""

import argparse

SENTENCEPIECE_TYPES = ("SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer")
# With the hub's copy of the vocabulary that Megatron downloads when it is given none.
VOCABULARY_TYPES = {
    "GPT2BPETokenizer": "openai-community/gpt2",
    "BertWordPieceLowerCase": "google-bert/bert-base-uncased",
    "BertWordPieceCase": "google-bert/bert-base-cased",
}
TYPES = ("HuggingFaceTokenizer", *VOCABULARY_TYPES, *SENTENCEPIECE_TYPES, "TikTokenizer", "NullTokenizer")


def add_tokenizer_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tokenizer").add_argument
    add("--tokenizer-type", required=True, choices=TYPES, metavar="TYPE", help=", ".join(TYPES))
    add("--tokenizer-model", metavar="NAME", help="a Hugging Face name or folder, a .model file, or a JSON rank list")
    add("--vocab-file", metavar="FILE", help="for the GPT-2 and BERT types")
    add("--merge-file", metavar="FILE", help="for GPT2BPETokenizer")
    add("--vocab-size", type=int, metavar="N", help="for NullTokenizer and TikTokenizer")
    add("--tokenizer-special-tokens", nargs="+", default=[], metavar="TOKEN", help="added to the vocabulary")
    add("--tokenizer-hf-no-include-special-tokens", action="store_true", help="add no BOS, CLS, EOS or SEP")
    add("--tokenizer-sentencepiece-legacy", action="store_true", help="allow --tokenizer-special-tokens")
    add("--tiktoken-pattern", choices=("v1", "v2"), help="default: v2")
    add("--tiktoken-num-special-tokens", type=int, default=1000, metavar="N", help="default: 1000")
    add("--null-tokenizer-eod-id", type=int, metavar="ID", help="default: the last id")

    add = parser.add_argument_group("accepted unless they would change the ids").add_argument
    add("--trust-remote-code", action="store_true")
    add("--tokenizer-metadata", metavar="FILE")
    spaces = "tokenizer-sentencepiece-ignore-extra-whitespaces"
    add(f"--no-{spaces}", f"--disable-{spaces}", dest="keep_extra_spaces", action="store_true")

    add = parser.add_argument_group("accepted, with no effect on the files").add_argument
    add("--use-gigatoken", "--tokenizer-hf-no-use-fast", action="store_true")
    add("--no-pad-vocab-size", "--disable-pad-vocab-size", action="store_true")
    for flag in ("--padded-vocab-size", "--vocab-extra-ids", "--null-tokenizer-pad-id"):
        add(flag, type=int, metavar="N")
    add("--chat-template", metavar="TEXT")
