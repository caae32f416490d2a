"""The tokenizer's own library: it defines the right ids, and gives them wherever no quicker way can."""

from data_pipeline.tokenization.interface import Reference
from data_pipeline.tokenization.spec import TokenizerSpec


def load_reference(spec: TokenizerSpec) -> Reference:
    if spec.library == "sentencepiece":
        from data_pipeline.tokenization.sentence_piece import SentencePiece

        return SentencePiece(spec)
    if spec.library == "tiktoken":
        from data_pipeline.tokenization.tik_token import Tiktoken

        return Tiktoken(spec)
    from data_pipeline.tokenization.hugging_face import HuggingFace

    return HuggingFace(spec)


def decode(spec: TokenizerSpec, ids: list[int]) -> str:
    return load_reference(spec).decode(ids)
