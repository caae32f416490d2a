"""The embedder beside `transformers`, and the default index against exact search.

    python -m benchmarks.retro embedding
    python -m benchmarks.retro recall --corpus raw/web raw/wiki --output /tmp/retro

`embedding` uses random weights of the default model's shape, so it runs on a GPU host with only torch, transformers and
NumPy. `recall` runs the pipeline's own stages; the embeddings in `--output` are used again by a later call.
"""

import argparse
import itertools
import json
import random
import re
import string
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerFast

from benchmarks.comparison import Comparison, best_seconds
from data_pipeline.retro.embedder import Embedder
from data_pipeline.scoring.hardware import find_devices, has_native_bf16
from data_pipeline.scoring.loading import quiet

MODEL, TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
CHUNKS = 1024


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    """The peer sorts texts by length, as Sentence Transformers does, and runs in bf16 where the CPU has it."""
    from data_pipeline.store.pretrained import MODEL_FILES, download

    files, texts = download(MODEL, MODEL_FILES, "model"), real_chunks(corpus, CHUNKS)
    precision, dtype = ("bf16", torch.bfloat16) if has_native_bf16(torch.device("cpu")) else ("fp32", torch.float32)
    with quiet():
        model, tokenizer = AutoModel.from_pretrained(files, dtype=dtype), AutoTokenizer.from_pretrained(files)
    with Embedder(files, pooling="mean", device="cpu") as embedder:
        seconds = checked_seconds(partial(sorted_loop, model, tokenizer), embedder.embed, texts)
    peer = f"`transformers` in {precision}, sorted by length"
    yield Comparison("Retro's embeddings", f"{len(texts):,} chunks, all-MiniLM-L6-v2", peer, *seconds)


def save_word_pieces(folder: Path, vocabulary: int) -> None:
    """A WordPiece tokenizer of the commonest words in Python's documentation."""
    special = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    common = Counter(re.findall("[a-z]{2,}", " ".join(topics.values()).lower())).most_common()
    letters = [start + letter for start in ("", "##") for letter in string.printable[:94]]
    words = [*special.values(), *letters, *(word for word, _ in common)][:vocabulary]
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=256, **special).save_pretrained(folder)


def save_random_encoder(folder: Path, family: str = "bert", vocabulary: int = 8000, **shape: object) -> Path:
    save_word_pieces(folder, vocabulary)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=vocabulary, pad_token_id=1, **shape)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


@torch.inference_mode()
def plain_loop(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, texts: Sequence[str], size: int = 128
) -> np.ndarray:
    """As the model's card has it: padded batches, and the mean over real tokens."""
    vectors = []
    for at in range(0, len(texts), size):
        batch = tokenizer(texts[at : at + size], padding=True, truncation=True, max_length=256, return_tensors="pt")
        batch = batch.to(model.device)
        mask = batch["attention_mask"][..., None]
        mean = (model(**batch).last_hidden_state.float() * mask).sum(1) / mask.sum(1)
        vectors.append(torch.nn.functional.normalize(mean).cpu().numpy())
    return np.concatenate(vectors)


def sorted_loop(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, texts: Sequence[str]) -> np.ndarray:
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
    return plain_loop(model, tokenizer, [texts[row] for row in order], 32)[np.argsort(order)]


def checked_seconds(peer: Callable, own: Callable, texts: list[str]) -> list[float]:
    """The sides take turns after a first, untimed round, whose vectors must agree."""
    expected, vectors = peer(texts), own(texts)
    assert (expected * vectors).sum(1)[vectors.any(axis=1)].min() > 0.995
    return best_seconds(partial(peer, texts), partial(own, texts))


def real_chunks(corpus: str, count: int) -> list[str]:
    """From documents in random order, as in a published dataset, cut every 64 of GPT-2's tokens."""
    from benchmarks.texts import texts_of

    texts, gpt2 = list(itertools.islice(texts_of(corpus), 20_000)), AutoTokenizer.from_pretrained(TOKENIZER)
    random.Random(0).shuffle(texts)
    documents = (gpt2.encode(text, verbose=False) for text in texts)
    chunks = (gpt2.decode(ids[at : at + 64]) for ids in documents for at in range(0, len(ids), 64))
    return list(itertools.islice(filter(str.strip, chunks), count))


def documentation_chunks(count: int) -> list[str]:
    words, chance = " ".join(topics.values()).split(), random.Random(0)
    return [" ".join(words[at : at + 42]) for at in (chance.randrange(len(words) - 42) for _ in range(count))]


def time_embedding(arguments: argparse.Namespace, scratch: Path) -> None:
    folder, texts = save_random_encoder(scratch, **MINILM), documentation_chunks(arguments.chunks)
    device = find_devices("auto")[0]
    model, tokenizer = AutoModel.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)
    with Embedder(folder, device=str(device)) as embedder:

        def in_blocks(texts: list[str]) -> np.ndarray:
            return np.concatenate([embedder.embed(texts[at : at + 16_384]) for at in range(0, len(texts), 16_384)])

        peer, own = checked_seconds(partial(plain_loop, model.to(device), tokenizer), in_blocks, texts)
    print(f"Chunks a second on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}")
    print(f"plain loop, fp32: {len(texts) / peer:,.0f}; embedder, {embedder.precision}: {len(texts) / own:,.0f}")


def measure_recall(arguments: argparse.Namespace, scratch: Path) -> None:
    from data_pipeline.config.load import load_settings
    from data_pipeline.stages import chain
    from data_pipeline.stages.build import open_build
    from data_pipeline.stages.chain import publish_blend

    given = {
        "output": str(Path(arguments.output or scratch / "out").absolute()),
        "tokenizer": {"name": TOKENIZER},
        "scoring": None,
        "sources": {Path(path).name: {"path": str(Path(path).absolute())} for path in arguments.corpus},
        "retro": {"sequence_length": 2048, "index": arguments.index},
    }
    (scratch / "pipeline.yaml").write_text(json.dumps(given))
    settings = load_settings(scratch / "pipeline.yaml")
    for name in settings.sources:
        with open_build(settings, name) as build:
            chain.index(build)
            chain.build_asset(build, "retro_chunks")
            if meter := build.meters.get("embedding"):
                print(f"{name}: embedded {meter.done:,} chunks, {meter.rate:,.0f} a second", flush=True)
    publish_blend(settings)
    index = chain.build_shared(settings, "_retro", "retro_index")
    print(f"{index.factory}: {index.chunks:,} chunks in {index.file.size / 1e6:.0f} MB")
    print(f"recall at 10: {index.recall:.3f}, with nprobe {index.nprobe}, on {index.queries:,} queries")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    embedding, recall = parts.add_parser("embedding"), parts.add_parser("recall")
    embedding.set_defaults(run=time_embedding)
    embedding.add_argument("--chunks", type=int, default=CHUNKS, help="how many in each round")
    recall.set_defaults(run=measure_recall)
    recall.add_argument("--corpus", nargs="+", required=True, help="folders or files that the pipeline reads")
    recall.add_argument("--output", help="the pipeline's output folder (default: a temporary one)")
    recall.add_argument("--index", help="a FAISS factory string instead of the default")
    arguments = parser.parse_args()
    with quiet(), tempfile.TemporaryDirectory() as scratch:
        arguments.run(arguments, Path(scratch))


if __name__ == "__main__":
    main()
