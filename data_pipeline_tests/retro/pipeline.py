"""Runs Retro's stages in this process, and checks what they publish against brute force."""

import numpy as np
from transformers import AutoModel, AutoTokenizer

from benchmarks.retro import plain_loop
from data_pipeline.retro import RetroDataset
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import publish_blend

CHUNK = 16


def embed(project, *overrides):
    """Builds every source and the blend. Returns how many chunks were embedded."""
    settings, embedded = project.settings(*overrides), 0
    for name in settings.sources:
        with open_build(settings, name) as build:
            chain.index(build)
            chain.build_asset(build, "retro_chunks")
            embedded += build.meters["embedding"].done if "embedding" in build.meters else 0
    publish_blend(settings)
    return embedded


def build_index(settings):
    return chain.build_shared(settings, "_retro", "retro_index")


def find_neighbors(settings):
    return chain.build_shared(settings, "_retro", "retro_neighbors")


def run(project, *overrides):
    embed(project, *overrides)
    return find_neighbors(project.settings(*overrides))


def flip_a_byte(path, at=None):
    content = bytearray(path.read_bytes())
    content[at or len(content) // 2] ^= 1
    path.write_bytes(content)


def check_against_brute_force(project, training, split="train"):
    """`training` is how many documents of each source are in the training split."""
    tokenizer, folder = AutoTokenizer.from_pretrained(project.model), project.settings().retro.model
    eod, encoder = tokenizer.eos_token_id, (AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder))
    documents = {name: [tokens[:-1] for tokens in project.sequences(name)] for name in project.settings().sources}
    places = [
        (name, number, at)
        for name, count in training.items()
        for number in range(count)
        for at in range(0, len(documents[name][number]), CHUNK)
    ]

    def vectors_of(chunks):
        texts = [tokenizer.decode(chunk).replace(tokenizer.eos_token, " ") for chunk in chunks]
        return plain_loop(*encoder, texts) * np.array([[bool(text.strip(" \ufffd"))] for text in texts])

    chunks = [documents[name][number][at : at + CHUNK] for name, number, at in places]
    vectors = {place: vector for place, vector in zip(places, vectors_of(chunks), strict=True) if vector.any()}
    dataset = RetroDataset(project.out, split)
    assert len(dataset)
    for number in range(0, len(dataset), 1 + len(dataset) // 25):
        item, window = dataset[number], dataset.gpt.windows([number])
        touched = [documents[dataset.gpt.members[window.members[0]].part.name][own] for own in window.sequences]
        allowed = {place: vector for place, vector in vectors.items() if documents[place[0]][place[1]] not in touched}
        queries = vectors_of(item["tokens"].reshape(-1, CHUNK).tolist())
        for query, found, tokens, mask in zip(
            queries, dataset.origins(number), item["neighbor_tokens"], item["neighbor_mask"], strict=True
        ):
            best = np.sort([vector @ query for vector in allowed.values()])[::-1][: len(tokens) * query.any()]
            assert len(found) == len(best)
            assert np.allclose([allowed[place] @ query for place in found], best, atol=3e-4)
            expected = [documents[name][own][at : at + 2 * CHUNK] for name, own, at in found]
            expected += [[]] * (len(tokens) - len(found))
            assert tokens.tolist() == [own + [eod] * (2 * CHUNK - len(own)) for own in expected]
            assert mask.tolist() == [[at < len(own) for at in range(2 * CHUNK)] for own in expected]
