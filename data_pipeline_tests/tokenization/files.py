"""Small tokenizer files of each kind, trained on the spot, and their ids as lists."""

import base64
import functools
import io
import json

import gigatoken
import pyarrow as pa
import sentencepiece
from tokenizers.implementations import BertWordPieceTokenizer

from data_pipeline_tests import tiny

SENTENCEPIECE_STYLES = {
    "llama": {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
    },
    "bpe": {"model_type": "bpe", "user_defined_symbols": ["<sep>"]},
    "phrases": {"model_type": "bpe", "split_by_whitespace": False},
    "unigram": {"model_type": "unigram"},
}


@functools.cache
def _sentencepiece(style):
    model, options = io.BytesIO(), SENTENCEPIECE_STYLES[style]
    sentences = iter([*tiny.texts(200), *["if  a:    b"] * 50])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, vocab_size=600, minloglevel=2, num_threads=1, **options
    )
    return model.getvalue()


def save_sentencepiece(file, style="llama"):
    file.write_bytes(_sentencepiece(style))
    return file


@functools.cache
def ranks():
    """The 256 bytes, then the tiny tokenizer's merges."""
    learned = [left + right for left, right in gigatoken.Tokenizer.from_json(tiny.byte_level().to_str()).merges]
    return {token: rank for rank, token in enumerate([*(bytes([value]) for value in range(256)), *learned])}


def save_rank_lines(file):
    file.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks().items()))
    return file


def save_rank_list(file):
    entries = [{"rank": n, "token_bytes": base64.b64encode(t).decode(), "token_str": None} for t, n in ranks().items()]
    file.write_text(json.dumps(entries))
    return file


def rows(ids):
    return [ids[row].tolist() for row in range(len(ids))]


def encode(encoder, texts):
    return rows(encoder.encode(pa.array(texts, pa.large_string())))


def word_pieces(lowercase=True):
    tokenizer = BertWordPieceTokenizer(lowercase=lowercase)
    tokenizer.train_from_iterator(tiny.texts(200), vocab_size=600, show_progress=False)
    return tokenizer
