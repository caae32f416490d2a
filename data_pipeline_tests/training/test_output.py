import json
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.blend import capped
from data_pipeline.config.load import load_settings
from data_pipeline.errors import UserError
from data_pipeline.stages.chain import publish_blend
from data_pipeline.training import open_gpt_datasets
from data_pipeline_tests import tiny
from data_pipeline_tests.project import Project
from data_pipeline_tests.test_docs import blocks
from data_pipeline_tests.training.files import items, megatron_datasets

NAMES = ("web", "code", "wiki")
LENGTH = 16


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("training") / "project", tiny_model)
    project.configure(sources={name: {"path": f"raw/{name}"} for name in NAMES})
    for number, name in enumerate(NAMES):
        project.write("a.jsonl", tiny.texts(50 + 10 * number, seed=number, longest=30), source=name)
        project.build(source=name)
    return project


def opened(project, *overrides, **options):
    for name in NAMES:  # Holding a source out changes the others too.
        project.build(*overrides, source=name)
    publish_blend(project.settings(*overrides))
    return open_gpt_datasets(project.out, sequence_length=LENGTH, **options)


def documents_read(dataset, member, stretch=None):
    """The positions of one source's documents, in the order in which they are first read."""
    found = dataset.windows(stretch or range(len(dataset)))
    owners = np.repeat(found.members, np.diff(found.offsets))
    return list(dict.fromkeys(found.sequences[owners == member].tolist()))


def test_the_samples_are_those_of_megatron_with_the_arguments_file(built):
    options = {"split": "8,1,1", "samples": (90, 7, 5), "eod_mask_loss": True, "seed": 5}
    ours = opened(built, "sources.code.weight=0.6", **options)
    blend = (built.out / "blend/data_args.txt").read_text().split()
    theirs = megatron_datasets(blend, sequence_length=LENGTH, eod=built.current()["eod_id"], **options)
    assert list(map(items, ours)) == list(map(items, theirs))


def test_held_out_sources_are_those_of_megatron_with_the_per_split_file(built):
    ours = opened(built, "sources.wiki.use_for=valid", samples=(60, 9, 0))
    lists = json.loads((built.out / "blend/per_split_data_args.json").read_text()).values()
    theirs = megatron_datasets(lists, per_split=True, sequence_length=LENGTH, samples=(60, 9, 0))
    assert list(map(items, ours)) == list(map(items, theirs))
    with pytest.raises(UserError, match="valid, which has its own sources: wiki"):
        opened(built, "sources.wiki.use_for=valid", split="9,1")


def test_the_budget_and_caps_hold_for_what_the_split_leaves(built):
    settings = "sources.web.weight=0.9", "sources.web.max_epochs=2", "blend.token_budget=16K"
    train, valid, test = opened(built, *settings, split="3,1")
    assert 1000 <= len(train) <= 1003 and test is None
    assert train.mix()[0]["name"] == "web" and train.mix()[0]["epochs"] == pytest.approx(2, abs=0.03)
    assert [row["epochs"] for row in valid.mix()] == pytest.approx([1] * 3, abs=0.05)
    assert not set(documents_read(train, 0)) & set(documents_read(valid, 0))
    assert [row["epochs"] for row in opened(built, "blend.max_epochs=1")[0].mix()] == pytest.approx([1] * 3, abs=0.02)
    with pytest.raises(UserError, match="asks for 16,000 tokens, and max_epochs allows"):
        opened(built, "blend.max_epochs=1", samples=(1000, None, None))
    with pytest.raises(UserError, match="sequence_length=16: training draws only 15 tokens"):
        opened(built, "blend.token_budget=15")


@pytest.mark.parametrize("budget", range(15_000, 16_000, 170))
def test_rounding_passes_a_cap_by_less_than_one_sample_for_each_source(built, budget):
    train = opened(built, "sources.web.weight=0.9", "sources.web.max_epochs=2", f"blend.token_budget={budget}")[0]
    assert abs(train.mix()[0]["tokens"] - 2 * train.members[0].part.tokens) < len(NAMES) * LENGTH


def test_a_lone_training_source_beside_held_out_ones_keeps_to_the_budget_and_the_cap(built):
    held = "sources.wiki.use_for=valid", "sources.code.use_for=test"
    train = opened(built, *held, "blend.token_budget=800")[0]
    lists = json.loads((built.out / "blend/per_split_data_args.json").read_text()).values()
    theirs = megatron_datasets(lists, per_split=True, sequence_length=LENGTH, samples=(50, 0, 0))[0]
    assert len(theirs) > 50 and items(train) == items(theirs)[:50]
    budget = f"blend.token_budget={int(1.5 * built.current()['tokens'])}"
    assert 1.49 < opened(built, *held, budget, "blend.max_epochs=1.5")[0].mix()[0]["epochs"] <= 1.5


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(1, 100) | st.just(math.inf)), min_size=1), st.floats(0.01, 1))
def test_capped_shares_keep_the_proportions_of_the_rest(sources, fullness):
    weights, limits = np.array(sources).T
    budget = fullness * min(sum(limits.tolist()), 1000)
    drawn = budget * np.array(capped((weights / weights.sum()).tolist(), budget, limits.tolist(), ""))
    assert drawn.sum() == pytest.approx(budget)
    assert drawn == pytest.approx(np.minimum(limits, (drawn / weights).max() * weights))


def test_phases_have_their_weights_and_repeat_nothing(built):
    phases = [{"tokens": "1.6K", "weights": {"web": 3, "code": 1}}, {"tokens": 960, "weights": {"web": 1, "wiki": 2}}]
    train = opened(built, phases=phases, split="100")[0]
    ids = train.batch(range(160))["dataset_id"].tolist()
    assert len(train) == 160 and (Counter(ids[:100]), Counter(ids[100:])) == ({0: 75, 1: 25}, {0: 20, 2: 40})
    assert train.mix()[0]["epochs"] < 1
    web = train.members[0]
    spans = [span for item in range(95) for span in web.locate(item, train.options)[1]]
    assert len({at for span in spans for at in range(*span)}) == 95 * LENGTH + 1
    assert items(opened(built, phases=phases, split="100", cache=built.folder / "cache")[0]) == items(train)
    assert items(opened(built, phases=phases, split="100", seed=1)[0]) != items(train)


@pytest.mark.parametrize("descending", [False, True])
def test_ordering_a_phase_changes_when_its_documents_come_and_not_which(built, descending):
    phase = {"tokens": 3200, "order_by": "perplexity", "descending": descending}
    ordered, mixed = (opened(built, phases=[first, {"tokens": 1600}])[0] for first in (phase, {"tokens": 3200}))
    assert ordered.identity != mixed.identity
    for member, name in enumerate(NAMES):
        read = documents_read(ordered, member, range(200))
        scores = built.table(name).dropna(subset="position").set_index("position").perplexity[read[:-1]].tolist()
        assert len(scores) > 10 and scores == sorted(scores, reverse=descending)
        assert set(read) == set(documents_read(mixed, member, range(200)))
    assert ordered.windows(range(200, 300)).tokens.shape == (100, LENGTH + 1)


def test_each_epoch_of_an_ordered_phase_rises_anew(built):
    tokens = 2 * built.current()["tokens"] + LENGTH
    train = opened(built, phases=[{"tokens": tokens, "weights": {"web": 1}, "order_by": "tokens"}], split="100")[0]
    stream = train.batch(range(len(train)))["tokens"].flatten().numpy()
    lengths = np.diff(np.flatnonzero(stream == built.current()["eod_id"]), prepend=-1).tolist()
    expected = 2 * sorted(map(len, built.sequences()))
    assert lengths[: len(expected)] == expected


def test_caps_count_over_all_phases(built):
    phases = [{"tokens": 3200, "weights": {"web": 9, "code": 1}}] * 2
    train = opened(built, "sources.web.max_epochs=1.5", phases=phases)[0]
    assert len(train) == 400 and train.mix()[0]["epochs"] == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize(
    ("phase", "cause"),
    [
        ({"weights": {"books": 1}}, "weighs 'books', and the training sources are web, code, wiki"),
        ({"weights": {"web": 0}}, "no source a weight"),
        ({"tokens": 3}, "less than one sample"),
        ({"tokens": "many"}, "expected a count"),
        ({"order_by": "file"}, "no column of numbers named 'file'; it has .*perplexity"),
        ({"order_by": "duplicate_of"}, "documents of web have no duplicate_of"),
        ({"orderby": "tokens"}, "did you mean 'order_by'"),
    ],
)
def test_bad_phases(built, phase, cause):
    publish_blend(built.settings())
    with pytest.raises(UserError, match=cause):
        open_gpt_datasets(built.out, sequence_length=LENGTH, phases=[phase])


def test_a_folder_without_a_blend_and_a_phase_without_a_list(tmp_path):
    with pytest.raises(UserError, match="a list with a dict for each phase"):
        open_gpt_datasets(tmp_path, sequence_length=LENGTH, phases={"tokens": "8K"})
    with pytest.raises(UserError, match="no published blend"):
        open_gpt_datasets(tmp_path, sequence_length=LENGTH)


def test_the_manuals_examples_run(built, monkeypatch, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    assert load_settings(tmp_path / "pipeline.yaml", ["tokenizer.name=any"]).blend.token_budget == 10**10
    publish_blend(built.settings())
    monkeypatch.chdir(built.folder)
    names = {}
    for example in blocks("docs/training.md", "python"):
        exec(example.replace("openai-community/gpt2", str(built.model)), names)
    assert names["batch"]["input_ids"].shape[1] == 256
