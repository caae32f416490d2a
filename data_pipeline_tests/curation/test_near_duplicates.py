import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.curation import clusters
from data_pipeline.curation.minhash import HASHES, WIDTH, signatures, similarity, sketches_of
from data_pipeline.curation.shingles import shingles
from data_pipeline.store import spill
from data_pipeline_tests.curation.texts import IDEOGRAPHS, WORDS, drawn, jaccard, page


def firsts(texts, scratch, threshold=0.8):
    return clusters.first_of_clusters([signatures(texts)], threshold, scratch).tolist()


@pytest.mark.parametrize(("units", "space"), [(WORDS, " "), (IDEOGRAPHS, "")], ids=["words", "ideographs"])
@pytest.mark.parametrize(
    ("changed", "alike", "least", "most"),
    [(10, 0.9, 995, 1000), (15, 0.854, 980, 1000), (27, 0.751, 0, 1), (64, 0.495, 0, 0)],
)
def test_planted_pairs(tmp_path, units, space, changed, alike, least, most):
    originals = [drawn(seed, 194, units) for seed in range(1000)]
    pairs = [(a, a[:-changed] + drawn(-1 - seed, changed, units)) for seed, a in enumerate(originals)]
    assert np.median([jaccard(*pair) for pair in pairs[:50]]) == pytest.approx(alike, abs=0.002)
    found = firsts([space.join(words) for pair in pairs for words in pair], tmp_path)
    assert found[::2] == list(range(0, 2000, 2))
    assert least <= sum(first % 2 == 0 for first in found[1::2]) <= most


def test_signatures_estimate_the_similarity_without_bias_or_extra_spread():
    pairs = [(a := drawn(seed), a[:150] + drawn(-1 - seed, 50)) for seed in range(500)]
    left, right = (signatures([" ".join(words) for words in side]) for side in zip(*pairs, strict=True))
    truth = jaccard(*pairs[0])
    estimates = (left == right)[:, :HASHES].mean(axis=1)
    assert estimates.mean() == pytest.approx(truth, abs=0.006)
    assert estimates.std() < 1.1 * np.sqrt(truth * (1 - truth) / HASHES)


@pytest.mark.parametrize(("words", "spread"), [(40, 0.013), (200, 0.013), (5000, 0.018)])
def test_sketches_estimate_it_more_closely(words, spread):
    pairs = [(a := drawn(seed, words), a[: -words // 10] + drawn(-1 - seed, words // 10)) for seed in range(200)]
    left, right = (sketches_of(signatures([" ".join(each) for each in side])) for side in zip(*pairs, strict=True))
    errors = np.array(list(map(similarity, left, right))) - jaccard(*pairs[0])
    assert abs(errors.mean()) < 0.003 and errors.std() < spread


@pytest.mark.parametrize("threshold", [0.3, 0.7, 0.9, 1.0])
def test_clusters_through_disk_are_those_of_comparing_all_pairs(tmp_path, monkeypatch, threshold):
    monkeypatch.setattr(spill, "BUCKET_BYTES", 20_000)
    monkeypatch.setattr(clusters, "ROWS_AT_ONCE", 50)
    chance = np.random.default_rng(0)
    rows = chance.integers(1, 1 << 16, (40, WIDTH), np.uint16)[chance.integers(0, 40, 200)]
    for row in rows:
        changed = chance.choice([0, 3, 30, 70])
        row.reshape(2, HASHES)[:, :changed] = chance.integers(1, 1 << 16, (2, changed))
    rows[::17] = 0
    expected, marks = list(range(len(rows))), rows[:, HASHES:, None] >> np.arange(0, 16, 2) & 3
    for a, b in itertools.combinations(np.flatnonzero(rows.any(axis=1)), 2):
        both = (marks[a] > 0) & (marks[b] > 0)
        alike, unlike = (both & (marks[a] == marks[b])).sum(), (both & (marks[a] != marks[b])).sum()
        if (alike - unlike / 2) / np.count_nonzero(marks[a] | marks[b]) >= threshold:
            low, high = sorted((expected[a], expected[b]))
            expected = [low if first == high else first for first in expected]
    assert clusters.first_of_clusters(np.array_split(rows, 7), threshold, tmp_path).tolist() == expected


def test_a_crowd_of_alike_pages_is_one_cluster(tmp_path):
    assert set(firsts([page(1, f" visitor {number}") for number in range(3000)], tmp_path)) == {0}


def test_pairs_are_found_among_a_crowd_that_shares_a_template(tmp_path):
    template = drawn(0, 140)
    pages = [template + drawn(seed, 60) for seed in range(1, 3001)]
    copies = [[*words[:-10], *drawn(-1 - seed, 10)] for seed, words in enumerate(pages[:300])]
    found = firsts([" ".join(words) for words in pages + copies], tmp_path)
    assert sum(first == row for row, first in enumerate(found[:3000])) >= 2997
    assert sum(first == row for row, first in enumerate(found[3000:])) >= 294


@pytest.mark.parametrize(("shared", "own", "alike"), [(170, 30, 0.735), (1690, 310, 0.73)])
def test_a_template_alone_links_no_pages_that_are_below_the_threshold(tmp_path, shared, own, alike):
    template = drawn(0, shared)
    pages = [template + drawn(seed, own) for seed in range(1, 2001)]
    assert jaccard(*pages[:2]) == pytest.approx(alike, abs=0.002)
    assert len(set(firsts([" ".join(words) for words in pages], tmp_path))) >= 1990


def test_short_texts_match_only_their_like_and_wordless_ones_nothing(tmp_path):
    texts = ["Hello, world", "hello world!", "hello there", "world hello", "!!!", "???", "", "😀"]
    assert firsts(texts, tmp_path) == [0, 0, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "texts",
    [
        [
            f"def combine(left, right):\n    return left {operator} right"
            for operator in [*"+-*/%<>&|^", "==", "!=", "**"]
        ],
        ["x = 1", "x = -1", "x -= 1", "x = !1", "x += 1"],
        ["I give it 👍", "I give it 👎", "It costs 5 €", "It costs 5 £", "⠉⠁⠞ 1", "⠙⠕⠛ 1"],
        [" ".join(f"{number} {operator} {number + 3} =" for number in range(300)) for operator in "+×"],
        *(
            [f"Puzzle 1\n{''.join(random.Random(seed).choices(marks, k=900))}" for seed in range(20)]
            for marks in ("#.", "# ", ".- ")
        ),
    ],
    ids=["operators", "signs", "pictures", "sums", "maps", "mazes", "morse"],
)
def test_texts_that_differ_only_in_symbols_are_all_kept(tmp_path, texts):
    assert firsts(texts, tmp_path) == list(range(len(texts)))


@pytest.mark.parametrize(
    "texts",
    [
        [
            "Save 50% on a + b, well-known!",
            "save 50 % on A+B -- “well known”...",
            "Save\xa050％ on `a + b` (well known)",
        ],
        ["Map 1\n#.#.#.#\n#.@.$.#", "MAP 1\r\n#.#.#.#\r\n#.@.$.#\r\n"],
        [page(1), "# " + " ".join(f"**{word}**" if at % 9 == 0 else word for at, word in enumerate(drawn(1)))],
    ],
    ids=["short", "drawing", "markup"],
)
def test_copies_in_another_dress_are_still_one_cluster(tmp_path, texts):
    assert set(firsts(texts, tmp_path)) == {0}


def test_copies_are_found_at_every_length_at_which_symbols_fade(tmp_path):
    words = [f"{word} +" if at % 3 == 0 else word for at, word in enumerate(drawn(0, 240))]
    found = sketches_of(signatures([" ".join(words[:count]) for count in range(40, 240)]))
    assert min(map(similarity, found, found[1:])) > 0.85


def test_contamination_ignores_symbols_too():
    assert shingles("so a + b = **c** holds", 3).tolist() == shingles("So: a b, c holds.", 3).tolist()


def test_case_punctuation_and_unicode_forms_are_ignored():
    plain = shingles("dont stop the well known café in the strasse office", 3)
    dressed = shingles("“Don’t STOP” — the well-known\ncafe\u0301, in ｔｈｅ Straße of\xadﬁce…", 3)
    assert len(plain) == 8 and plain.tolist() == dressed.tolist()


@pytest.mark.parametrize(
    ("text", "count"), [("一二三四五六", 2), ("あいうえおかきくけこさしすせそた", 2), ("ก" * 14, 0)]
)
def test_a_word_is_an_ideograph_or_three_letters_of_other_scripts_without_spaces(text, count):
    assert len(shingles(text, 5)) == count


@given(st.lists(st.sampled_from(["a", "b", "ab", "ba", "1"]), max_size=30), st.integers(1, 4))
def test_hashes_are_equal_exactly_where_the_words_are(words, size):
    grams = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
    hashes = shingles(" ".join(words), size).tolist()
    assert [hashes.index(value) for value in hashes] == [grams.index(gram) for gram in grams]
