"""Packing, the loader, and its batches in real models."""

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.multimodal.batches import model_inputs
from data_pipeline.multimodal.encoder import IGNORED, SampleEncoder, load_encoder
from data_pipeline.multimodal.loader import media_loader
from data_pipeline.multimodal.packing import greedy_knapsack, knapsack, shuffled_packs
from data_pipeline_tests.multimodal.conftest import Media
from data_pipeline_tests.multimodal.drawing import jpeg, lines, tone, turns

ROOM = 192


def test_the_greedy_knapsack_is_megatrons():
    assert greedy_knapsack([5, 3, 5, 7, 2, 4], 10) == [[3, 1], [2, 0], [5, 4]]
    with pytest.raises(ValueError, match="11 tokens"):
        knapsack([11], 10)


@given(st.lists(st.integers(1, 50), max_size=200), st.integers(50, 200), st.sampled_from([0, 9]))
def test_each_sample_is_packed_once_and_no_pack_overflows(lengths, room, slack):
    packs = knapsack(lengths, room, slack)
    assert sorted(index for pack in packs for index in pack) == list(range(len(lengths)))
    assert all(0 < sum(lengths[index] for index in pack) <= room for pack in packs)
    assert len(packs) <= len(greedy_knapsack(lengths, room))


@pytest.mark.parametrize(
    ("low", "high", "filled"), [(50, 4096, 0.98), (300, 2500, 0.98), (800, 1800, 0.98), (1000, 2200, 0.965)]
)
def test_packs_are_nearly_full(low, high, filled):
    random = np.random.default_rng(0)
    lengths = random.integers(low, high, 25_000)
    packs = shuffled_packs(lengths, 4096, random)
    assert sorted(packs.values.tolist()) == list(range(len(lengths)))
    assert max(lengths[packs[at]].sum() for at in range(len(packs))) <= 4096
    assert lengths.sum() / len(packs) / 4096 > filled


@pytest.fixture(scope="module")
def built(tmp_path_factory, idefics):
    """23 conversations of up to two images, and one that cannot be cut to fit."""
    media = Media(tmp_path_factory.mktemp("built"))
    images = {f"{n}.jpg": jpeg(n, 32 + 16 * (n % 4), 64 - 16 * (n % 3)) for n in range(8)}
    records = [
        {"image": [*images][n % 7 :][: n % 3], "conversations": turns("What is this?", f"picture {n} " * (1 + n % 4))}
        for n in range(23)
    ]
    records.insert(5, {"image": "0.jpg", "conversations": turns("red " * 500, "no")})
    media.set(model={"processor": str(idefics), "sequence_length": ROOM, "max_tiles": 4})
    media.put(images | {"chat.jsonl": lines(records)}).build()
    return media


def keys_of(batches):
    return [key for batch in batches for row in batch["keys"] for key in row]


@pytest.mark.parametrize(
    ("world", "size", "pack"), [(1, 2, True), (2, 1, True), (3, 2, True), (5, 1, True), (4, 3, False)]
)
def test_ranks_share_all_samples_in_as_many_steps(built, world, size, pack):
    loaders = [media_loader(built.energon, batch_size=size, pack=pack, rank=r, world_size=world) for r in range(world)]
    batches = [list(loader) for loader in loaders]
    assert {len(own) for own in batches} == {len(loader) for loader in loaders} == {len(batches[0])}
    fitting = built.table().query("tokens <= @ROOM")
    assert sorted(key for own in batches for key in keys_of(own)) == sorted(fitting.key) and len(fitting) == 23
    assert all(batch["loss_mask"].any() == any(batch["keys"]) for own in batches for batch in own)
    real = sum(int((~batch["padding_mask"]).sum()) for own in batches for batch in own if any(batch["keys"]))
    assert real == fitting.tokens.sum() == built.current()["tokens"]


@pytest.mark.parametrize("align", [1, 8])
def test_the_bounds_and_positions_of_a_packed_batch(built, align):
    lengths = built.table().set_index("key").tokens
    for batch in media_loader(built.energon, batch_size=2, align=align):
        pieces = []
        for row in batch["keys"]:
            own = [int(-(-lengths[key] // align) * align) for key in row]
            pieces += own + [ROOM - sum(own)] * (sum(own) < ROOM)
        assert batch["cu_seqlens"].dtype == torch.int32
        assert batch["cu_seqlens"].tolist() == [0, *np.cumsum(pieces)]
        assert batch["position_ids"].flatten().tolist() == [at for length in pieces for at in range(length)]
        assert batch["max_seqlen"] == max(pieces)
        assert (batch["input_ids"] == 3).sum() == 4 * len(batch["pixel_values"]) == 4 * batch["num_tiles"].sum()
        assert (batch["labels"][batch["padding_mask"] | (batch["position_ids"] == 0)] == IGNORED).all()
        assert torch.equal(batch["shift_labels"][:, :-1], batch["labels"][:, 1:])


def test_the_order_follows_the_seed_and_resumes(built, idefics, monkeypatch):
    monkeypatch.setattr(SampleEncoder, "measure", None)  # The stored lengths serve.
    loader = media_loader(built.energon, epochs=2)
    order = keys_of(loader)
    assert sorted(order[:23]) == sorted(order[23:]) and order[:23] != order[23:]
    assert keys_of(media_loader(built.energon, num_workers=1)) == order[:23]
    assert keys_of(media_loader(built.energon, seed=1)) != order[:23]
    before = keys_of(batch for batch, _ in zip(loader, range(2), strict=False))
    resumed = media_loader(
        built.energon, load_encoder(idefics, sequence_length=ROOM, max_tiles=4), epochs=2, batch_size=3
    )
    resumed.load_state_dict(loader.state_dict() | {"position": 2})
    assert before + keys_of(resumed) == order
    with pytest.raises(UserError, match="another order"):
        media_loader(built.energon, seed=1).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("family", ["idefics", "llava"])
def test_a_model_gives_packed_samples_the_loss_that_each_has_alone(built, family, request):
    folder = request.getfixturevalue(family)
    model = hf.AutoModelForImageTextToText.from_pretrained(folder).eval()
    encoder = load_encoder(folder, sequence_length=ROOM, max_tiles=2)

    @torch.no_grad()
    def total(**options):
        batches = media_loader(built.energon, encoder, **options)
        kind = model.config.model_type
        return float(sum(model(**model_inputs(batch, kind)).loss * batch["loss_mask"].sum() for batch in batches))

    alone = total(pack=False)
    assert total(batch_size=2, align=4) == pytest.approx(alone, rel=1e-5)
    assert total(batch_size=4, pack=False) == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("family", ["idefics", "llava"])
def test_a_rank_with_nothing_left_learns_nothing(built, family, request):
    folder = request.getfixturevalue(family)
    model = hf.AutoModelForImageTextToText.from_pretrained(folder)
    (batch,) = media_loader(built.energon, load_encoder(folder, sequence_length=ROOM), rank=63, world_size=64)
    loss = model(**model_inputs(batch, model.config.model_type)).loss
    loss.backward()
    assert loss.item() == 0
    assert all(not weight.grad.any() for weight in model.parameters() if weight.grad is not None)


def test_audio_and_images_share_a_pack(media, chatml):
    records = [{"image": "a.jpg", "audio": name, "conversations": turns("Fits?", "yes")} for name in ("a.wav", "b.wav")]
    media.put({"a.jpg": jpeg(), "a.wav": tone(1, 8000), "b.wav": tone(32, 8000), "m.jsonl": lines(records)}).build()
    with pytest.raises(UserError, match=r"without `model\.processor`"):
        media_loader(media.energon)
    encoder = load_encoder(chatml, tile_size=16, tokens_per_tile=4, max_tiles=1)
    with pytest.raises(UserError, match="no samples in 'val'"):
        media_loader(media.energon, encoder, split="val")
    (batch,) = media_loader(media.energon, encoder)
    assert batch["audio_lengths"].tolist() == [1500, 100, 50]
    assert (batch["input_features"].shape, batch["pixel_values"].shape) == ((3, 80, 3000), (2, 3, 16, 16))
    assert (batch["input_ids"] == encoder.audio_token_id).sum() == 1650
