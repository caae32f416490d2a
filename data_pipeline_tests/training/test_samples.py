import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.training import build_gpt_datasets, loops
from data_pipeline_tests.training.files import (
    EOD,
    FLAGS,
    items,
    megatron_datasets,
    plain,
    write_documents,
    write_lengths,
)

# Long enough for each split of each dataset to have a sample, without which Megatron fails or never ends.
LENGTHS = st.lists(st.tuples(st.integers(9, 30), st.integers(0, 5)), min_size=8, max_size=14).map(
    lambda pairs: [length for pair in pairs for length in pair]
)
SWITCHES = (*FLAGS, "create_attention_mask", "add_extra_token_to_sequence", "drop_last_partial_validation_sequence")
OPTIONS = st.fixed_dictionaries(
    {
        "sequence_length": st.integers(2, 8),
        "seed": st.integers(0, 2**32 - 1),
        "split": st.sampled_from(["100", "2,1,1", "70, 15, 15", "0.5/0.5", "3,0,1"]),
        "pad": st.sampled_from([None, 7, EOD]),
    }
    | dict.fromkeys(SWITCHES, st.booleans())
)
SIZES = st.integers(1, 70)


def build(blend, **options):
    return build_gpt_datasets(blend, **{"sequence_length": 4, "eod": EOD, "split": "100"} | options)


def compare(datasets, weights, **options):
    if not options["drop_last_partial_validation_sequence"]:  # Megatron fails if an empty sequence comes last.
        datasets = [[length or 1 for length in lengths] for lengths in datasets]
    with tempfile.TemporaryDirectory() as folder:
        blend = []
        for number, lengths in enumerate(datasets):
            prefix = write_lengths(Path(folder, str(number)), lengths, (np.uint16, np.int32)[number % 2], number)
            blend += [weights[number], prefix] if weights else [prefix]
        try:
            reference = megatron_datasets(blend, **options)
        except IndexError:  # Its blend asks a member for more than it holds.
            reject()
        for ours, theirs in zip(build(blend, **options), reference, strict=True):
            assert (ours is None) == (theirs is None)
            if ours is None:
                continue
            assert len(ours) == len(theirs)
            expected, batch = items(theirs), ours.batch(range(len(ours)))
            assert [plain({key: batch[key][row] for key in batch}) for row in range(len(ours))] == expected
            assert plain(ours[-1]) == expected[-1]


@settings(max_examples=50)
@given(LENGTHS, st.tuples(*[st.none() | SIZES] * 3), OPTIONS)
def test_one_dataset_equals_megatrons(lengths, samples, options):
    compare([lengths], None, samples=samples, **options)


@settings(max_examples=40)
@given(st.lists(LENGTHS, min_size=2, max_size=4), st.tuples(*[st.none() | SIZES] * 3), OPTIONS)
def test_an_unweighted_blend_equals_megatrons(datasets, samples, options):
    compare(datasets, None, samples=samples, **options)


@settings(max_examples=50)
@given(
    st.lists(st.tuples(LENGTHS, st.integers(1, 9) | st.floats(0.01, 1)), min_size=1, max_size=4),
    st.tuples(SIZES, SIZES, SIZES),
    OPTIONS,
)
def test_a_weighted_blend_equals_megatrons(members, samples, options):
    compare(*zip(*members, strict=True), samples=samples, **options)


def test_the_defaults_are_megatrons(tmp_path):
    """It has none for the other three switches, which its trainer leaves off."""
    prefix, options = write_lengths(tmp_path / "a", [9, 3, 20]), {"split": "100", "samples": (9, 0, 0)}
    expected = items(megatron_datasets([prefix], sequence_length=4, **options)[0])
    assert "attention_mask" in expected[0] and items(build([prefix], **options)[0]) == expected


def test_the_compiled_loops_equal_megatrons_and_numpys(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "SHUFFLE_ABOVE", 0)
    blend = [word for n in range(7) for word in (n + 0.1, write_lengths(tmp_path / str(n), [90, 70, 99]))]
    options = {"sequence_length": 4, "split": "100", "samples": (100_000, 0, 0)}
    ours, theirs = build(blend, **options)[0], megatron_datasets(blend, **options)[0]
    assert loops._compiled.cache_info().currsize == 2
    assert np.array_equal(ours.turns, [theirs.dataset_index, theirs.dataset_sample_index])
    for member, expected in zip(ours.members, theirs.datasets, strict=True):
        assert np.array_equal(member.order, expected.document_index)
        assert np.array_equal(member.samples, expected.shuffle_index)
    for size in (0, 1, 2, 3, 64, 65, 2**17 + 1):
        got, expected, chances = np.arange(size), np.arange(size), [np.random.RandomState(size) for _ in range(2)]
        loops.shuffle(chances[0], got)
        chances[1].shuffle(expected)
        assert np.array_equal(got, expected) and chances[0].rand() == chances[1].rand()


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.25, 1 / 3]) | st.floats(0, 1), st.integers(0, 9)), min_size=1))
def test_turns_go_to_the_member_furthest_behind(members):
    """These weights need not add up to 1, so all members may be ahead."""
    weights, limits = map(np.array, zip(*members, strict=True))
    expected, counts = [], np.zeros(len(members), int)
    for step in range(limits.sum()):
        chosen = np.where(counts < limits, weights * max(step, 1) - counts, -np.inf).argmax()
        expected.append([chosen, counts[chosen]])
        counts[chosen] += 1
    assert np.transpose(loops.blend_order(weights, int(limits.sum()), limits)).tolist() == expected


def test_windows_name_the_sequences_that_they_touch(tmp_path):
    prefixes = [write_documents(tmp_path / str(n), [[[n * 10 + i] * i] for i in range(9)]) for n in range(2)]
    dataset = build(prefixes)[0]
    found = dataset.windows(np.arange(len(dataset)))
    for row, tokens in enumerate(found.tokens.tolist()):
        touched = found.sequences[found.offsets[row] : found.offsets[row + 1]] + 10 * found.members[row]
        assert touched.tolist() == list(dict.fromkeys(tokens))
    assert dataset.mix()[1] == {"name": prefixes[1], "samples": 8, "tokens": 32, "epochs": 32 / 36}


def test_a_split_without_sequences_is_refused_at_once(tmp_path):
    prefix = write_lengths(tmp_path / "a", [9] * 10)
    with pytest.raises(UserError, match=r"test split of .*a has no tokens: it gets 0 of 10 sequences"):
        build(prefix, split="90,9,1", samples=(5, 5, 5))
    assert [len(dataset) for dataset in build([prefix, prefix], split="90,9,1")] == [40, 4, 0]


def test_no_mask_leaks_between_items(tmp_path):
    valid = build(write_lengths(tmp_path / "a", [11]), split="0,1", drop_last_partial_validation_sequence=False)[1]
    partial = valid.members[0].samples.tolist().index(2)
    assert valid[partial]["loss_mask"].tolist() == [1, 1, 0, 0] and valid[None]["loss_mask"].sum() == 0
    expected = items(valid)
    for tensor in valid[0].values():
        tensor.zero_()
    valid.batch([0])["attention_mask"].numpy().fill(True)
    assert items(valid) == expected and sum(item["loss_mask"].sum() for item in valid) == 10


def test_the_cache_is_used_and_never_stale(tmp_path):
    options, cache = {"samples": (30, 0, 0)}, tmp_path / "cache"
    for lengths in ([9, 3, 20, 8], [20, 8, 3, 9]):
        blend = [1, write_lengths(tmp_path / "a", lengths), 2, write_lengths(tmp_path / "b", [7, 7])]
        expected = items(build(blend, **options)[0])
        assert items(build(blend, cache=cache, **options)[0]) == expected
    files = {file: file.stat().st_ino for file in cache.glob("*.arrays")}
    assert items(build(blend, cache=cache, **options)[0]) == expected
    assert {file: file.stat().st_ino for file in cache.glob("*.arrays")} == files
    assert files


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-4],
        lambda content: b"",
        lambda content: bytes(len(content)),
        lambda content: content[:4096] + bytes(4096) + content[8192:],
    ],
    ids=["cut", "empty", "zeroed", "one page lost"],
)
def test_a_damaged_cache_is_made_again(tmp_path, damage):
    def tokens():
        return build(blend, samples=(5000, 0, 0), cache=tmp_path / "cache")[0].windows(range(5000)).tokens

    blend = [1, write_lengths(tmp_path / "a", [9, 3, 20, 8]), 2, write_lengths(tmp_path / "b", [7, 7])]
    expected = tokens()
    files = list((tmp_path / "cache").glob("*.arrays"))
    assert len(files) == 3
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(tokens(), expected)


def test_a_cache_keeps_no_file_open(tmp_path):
    blend = [word for n in range(20) for word in (1, write_lengths(tmp_path / str(n), [9 + n] * 4))]
    before, train = psutil.Process().num_fds(), build(blend, samples=(100, 0, 0), cache=tmp_path / "cache")[0]
    assert psutil.Process().num_fds() - before <= 2 * len(train.members)  # Each dataset's .bin and .idx.


def test_a_member_never_runs_out(tmp_path):
    """Rounding up the small shares lengthens the blend, so the large one gives more than its surplus covers."""
    big, small = write_lengths(tmp_path / "big", [5, 4]), write_lengths(tmp_path / "small", [9])
    blend, options = [100, big, *[1, small] * 9], {"sequence_length": 4, "split": "100", "samples": (2, 0, 0)}
    with pytest.raises(IndexError, match="oversamples"):
        megatron_datasets(blend, **options)
    assert len(items(build(blend, **options)[0])) == 11


@pytest.mark.parametrize(
    ("blend", "options", "cause"),
    [
        ([], {}, "A blend is prefixes"),
        ([0.5, "a", "a"], {}, "a weight before every prefix"),
        (["a", 0.5], {}, "a weight before every prefix"),
        ([0, "a", 1, "a"], {}, "above 0"),
        ([1, "a"], {}, "needs a number of train samples"),
        (["a"], {"samples": 100}, "each of train, valid and test"),
        (["a"], {"split": "1,1,1,1"}, "up to three shares"),
        (["a"], {"split": "0"}, "up to three shares"),
        (["a"], {"split": "9,-1"}, "up to three shares"),
        (["a"], {"split": "1,1e-3"}, "up to three shares"),
        (["a.bin"], {}, "a.bin.idx is missing.*without the extension"),
        (["."], {}, "`open_gpt_datasets` opens"),
        (["a"], {"sequence_length": 0}, "sequence_length=0"),
        (["a"], {"eod": 128_001}, "cannot be its EOD"),
        (["a"], {"reset_positions_ids": True}, "did you mean 'reset_position_ids'"),
        (["a"], {"cache": "a.bin/x"}, "Cannot write to the cache"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, blend, options, cause):
    monkeypatch.chdir(tmp_path)
    write_lengths("a", [9, 9])
    with pytest.raises(UserError, match=cause):
        build(blend, **options)


def test_a_blend_as_the_text_of_a_file(tmp_path):
    a, b = (write_lengths(tmp_path / name, [9, 30], seed=ord(name)) for name in "ab")
    expected = items(build([1, a, 3, b], samples=(8, 0, 0))[0])
    assert items(build(f"\ufeff1 {a}\r\n\r\n3\t{b}\r\n", samples=(8, 0, 0))[0]) == expected
