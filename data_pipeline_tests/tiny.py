"""Real text, and a tokenizer and model small enough to be made on the spot."""

import functools
import random
from pydoc_data.topics import topics

EOD = "<|endoftext|>"


@functools.cache
def _words():
    return " ".join(topics.values()).split()


def texts(count, seed=0, longest=120):
    """Distinct stretches of Python's documentation, of 3 to `longest` words."""
    chance, words = random.Random(seed), _words()
    starts = [chance.randrange(len(words) - longest) for _ in range(count)]
    return [f"{seed}.{n} " + " ".join(words[at : at + chance.randint(3, longest)]) for n, at in enumerate(starts)]


def byte_level(size=600):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[EOD, "<s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts(200), trainer)
    return tokenizer


def save_tokenizer(folder, tokenizer=None, **special):
    from transformers import PreTrainedTokenizerFast

    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer or byte_level(), **({"eos_token": EOD} | special))
    wrapped.save_pretrained(folder)
    return folder


def save_model(folder, seed=0):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=600,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=128,
        initializer_range=0.2,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    return save_tokenizer(folder)
