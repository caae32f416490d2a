import io
import pickle
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.training import build_gpt_datasets
from data_pipeline.training.loader import Loader, RankBatches
from data_pipeline_tests.training.files import EOD, plain, write_lengths


@pytest.fixture
def splits(tmp_path):
    blend = [word for n in range(2) for word in (n + 1, write_lengths(tmp_path / str(n), range(2, 30), seed=n))]

    def build(**options):
        return build_gpt_datasets(blend, sequence_length=8, eod=EOD, split="3,1", samples=(48, 9, 0), **options)

    return build


def rows(batches):
    return [row for batch in batches for row in batch["tokens"].tolist()]


LAYOUTS = st.tuples(st.integers(1, 5), st.integers(1, 4))


@given(st.integers(0, 60), LAYOUTS, LAYOUTS, st.integers(0, 8))
def test_any_layout_resumes_any_other(size, before, after, steps):
    def loaders(batch_size, world):
        return [Loader(list, RankBatches(size, batch_size, rank, world), "same") for rank in range(world)]

    first, second = loaders(*before), loaders(*after)
    seen = list(zip(*(list(islice(loader, steps)) for loader in first), strict=True))
    for loader in second:
        assert all(other.state_dict() == first[0].state_dict() for other in first)
        loader.load_state_dict(first[0].state_dict())
    left = len(second[0])
    seen += (rest := list(zip(*second, strict=True)))
    assert [item for step in seen for batch in step for item in batch] == list(range(size)) and len(rest) == left


def test_batches_are_the_items_stacked(splits):
    train = splits(reset_attention_mask=True, reset_position_ids=True, eod_mask_loss=True)[0]
    assert [plain(batch) for batch in train.loader(5)] == [plain(b) for b in torch.utils.data.DataLoader(train, 5)]
    sent = pickle.loads(pickle.dumps(train.loader(5).dataset))  # As to a spawned worker.
    assert plain(sent[range(5)]) == plain(train.batch(range(5)))


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_resuming_ignores_what_workers_read_ahead(splits):
    train, chance = splits()[0], torch.get_rng_state()
    loader, file = train.loader(4, num_workers=2), io.BytesIO()
    before = rows(islice(loader, 3))
    torch.save(loader.state_dict(), file)
    file.seek(0)
    resumed = splits()[0].loader(7)
    resumed.load_state_dict(torch.load(file, weights_only=True))
    next(iter(resumed))  # A look at a batch loses nothing.
    assert before + rows(resumed) == rows(train.loader(1)) == rows(resumed)
    assert torch.equal(torch.get_rng_state(), chance)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("lazily", [True, False])
def test_a_model_may_write_to_its_causal_mask(splits, workers, monkeypatch, lazily):
    if not lazily:
        monkeypatch.delattr(torch, "_lazy_clone")
    causal = torch.ones(5, 1, 8, 8).tril() == 0
    with torch.inference_mode():
        splits()[0].batch(range(5))
    for batch in splits()[0].loader(5, num_workers=workers, drop_last=True):
        assert torch.equal(batch["attention_mask"], causal) and not batch["attention_mask"].is_inference()
        batch["attention_mask"].logical_not_()


def test_a_state_of_another_order_is_refused(splits):
    loader = splits(seed=1)[0].loader(4)
    with pytest.raises(UserError, match="another order"):
        loader.load_state_dict(splits(seed=2)[0].loader(4).state_dict())
    with pytest.raises(UserError, match="has 48 samples"):
        loader.load_state_dict({"position": 49})
    loader.load_state_dict({"position": np.int64(44)})
    assert len(loader) == 1


def test_states_saved_by_earlier_releases_still_fit(tmp_path):
    a, b = write_lengths(tmp_path / "a", [9, 3, 20, 8]), write_lengths(tmp_path / "b", [7, 7])
    saved = ["6a5d14bd99a52bc16e89", "4823df23f1f68213ed35", "918d54ef5d212b78c175"]
    for blend, identity in zip(([a], [a, b], [1, a, 2, b]), saved, strict=True):
        train = build_gpt_datasets(blend, sequence_length=4, eod=EOD, split="100", samples=(30, 0, 0))[0]
        train.loader(1).load_state_dict({"position": 5, "dataset": identity})


def test_the_last_step_on_several_ranks(splits, monkeypatch):
    train, valid, _ = splits()
    assert [len(rows(train.loader(5, rank=rank, world_size=4))) for rank in range(4)] == [10] * 4
    losses = [[batch["loss_mask"].sum() for batch in valid.loader(2, rank=rank, world_size=4)] for rank in range(4)]
    assert losses == [[16, 8], [16, 0], [16, 0], [16, 0]]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert rows(train.loader(1)) == rows([train.batch(range(1, 48, 2))])
    for wrong in ({"rank": 1}, {"rank": 2, "world_size": 2}):
        with pytest.raises(UserError, match="give both or neither"):
            train.loader(1, **wrong)


def test_cu_seqlens_agree_with_the_mask_and_positions(splits):
    for batch in splits(reset_attention_mask=True, reset_position_ids=True)[0].loader(6, cu_seqlens=True):
        sizes = [stop - start for start, stop in pairwise(batch["cu_seqlens"].tolist())]
        assert batch["cu_seqlens"].dtype == torch.int32 and batch["max_seqlen"] == max(sizes) and min(sizes) > 0
        assert batch["position_ids"].flatten().tolist() == [at for size in sizes for at in range(size)]
        allowed = torch.block_diag(*(torch.ones(size, size).tril() for size in sizes))
        assert torch.equal(torch.block_diag(*~batch["attention_mask"][:, 0]), allowed.bool())
