import pickle
import subprocess
import sys

import pytest
import torch

from data_pipeline.errors import UserError
from data_pipeline.retro import RetroDataset
from data_pipeline.training import open_gpt_datasets
from data_pipeline_tests import tiny
from data_pipeline_tests.retro.pipeline import run


@pytest.fixture
def out(retro):
    retro.write("a.jsonl", tiny.texts(20, longest=80))
    run(retro)
    return retro.out


def same(ours, expected):
    return all(torch.equal(ours[key], expected[key]) for key in expected)


def test_an_item_is_the_gpt_item_with_its_neighbours(out):
    dataset = RetroDataset(out, sequence_length=64, seed=1234, reset_position_ids=True)
    gpt, *_ = open_gpt_datasets(out, sequence_length=64, split="80,20", reset_position_ids=True)
    assert len(dataset) == len(gpt) > 16
    assert all(same(dataset[number], gpt[number]) for number in range(len(gpt)))
    item = dataset[-1]
    assert item.keys() - gpt[0].keys() == {"neighbor_tokens", "neighbor_mask"}
    assert (item["neighbor_tokens"].shape, item["neighbor_tokens"].dtype) == ((4, 2, 32), torch.int64)
    assert same(pickle.loads(pickle.dumps(dataset))[len(gpt) - 1], item)
    assert not dataset[None]["loss_mask"].any()
    with pytest.raises(IndexError):
        dataset[len(gpt)]
    narrow = RetroDataset(out, neighbors=1, retrieved_chunks=1)[-1]
    assert torch.equal(narrow["neighbor_tokens"], item["neighbor_tokens"][:, :1, :16])


def test_the_loader_deals_to_ranks_and_resumes(out):
    dataset = RetroDataset(out)
    loader = dataset.loader(3, rank=1, world_size=2, num_workers=1)
    assert same(next(iter(loader)), dataset.batch([3, 4, 5]))
    resumed = dataset.loader(2)
    resumed.load_state_dict(loader.state_dict())
    assert same(next(iter(resumed)), dataset.batch([6, 7]))


def test_whatever_would_give_other_samples_is_refused(out, tmp_path):
    for options, message in [
        ({"seed": 1}, "seed=1: the neighbours were sought for 1234"),
        ({"sequence_length": 128}, "sought for 64"),
        ({"add_extra_token_to_sequence": False}, "other samples"),
        ({"samples": (5, 5, 5)}, "samples cannot be given"),
        ({"split": "test"}, "there are neighbours for 'train', 'valid'"),
        ({"neighbors": 3}, "expected 1 to 2"),
    ]:
        with pytest.raises(UserError, match=message):
            RetroDataset(out, **options)
    with pytest.raises(UserError, match="has no neighbours"):
        RetroDataset(tmp_path)


def test_reading_and_status_load_nothing_heavy():
    code = (
        "import sys; from data_pipeline.retro import RetroDataset; import data_pipeline.stages.status;"
        "assert 'dagster' not in sys.modules; import data_pipeline.orchestration.assets;"
        "assert not {'torch', 'faiss', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
