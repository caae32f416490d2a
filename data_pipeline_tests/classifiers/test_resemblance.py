import random
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.classifiers.features import BUCKETS, spellings
from data_pipeline.classifiers.resemblance import FEWEST, FOLDS, Resemblance, learn
from data_pipeline.errors import UserError
from data_pipeline_tests.curation.texts import IDEOGRAPHS, WORDS

FOR, AGAINST = ["tide", "ferry", "harbour", "gull"], ["sale", "click", "offer", "cheap"]
ZIPF = np.cumsum(1 / np.arange(1, 2001)).tolist()


def documents(count, seed, telling=(), share=0.05, lengths=(100, 100), units=WORDS, space=" "):
    """Words drawn by Zipf's law, of which about `share` are replaced by telling ones."""
    chance = random.Random(seed)
    drawn = (chance.choices(units[:2000], cum_weights=ZIPF, k=chance.randint(*lengths)) for _ in range(count))
    return [
        space.join(chance.choice(telling) if telling and chance.random() < share else word for word in words)
        for words in drawn
    ]


def column(texts):
    return pa.chunked_array([texts], pa.string())


def learnt(positives, negatives, seed=0):
    return learn([column(positives)], [column(negatives)], seed)


def auc(model, positives, negatives):
    above = model.probabilities(column(positives))[:, None] - model.probabilities(column(negatives))
    return (np.sign(above).mean() + 1) / 2


def folds_of(texts):
    """By models that each give one probability to every text."""
    constant = np.repeat(np.arange(1, FOLDS + 1, dtype=np.float32)[:, None], BUCKETS + 2, axis=1)
    return np.unique(Resemblance(constant).probabilities(column(texts)), return_inverse=True)[1]


@pytest.fixture(scope="module")
def sides():
    return documents(400, 1, FOR), documents(600, 2, AGAINST)


@pytest.fixture(scope="module")
def model(sides):
    return learnt(*sides)


def test_it_finds_what_tells_the_sides_apart(model, sides):
    assert (model.positives, model.negatives) == (400, 600)
    assert set(model.features_for[:4]) == set(FOR) and set(model.features_against[:4]) == set(AGAINST)
    assert len(model.features_for) == len(model.features_against) == 12
    assert model.auc == pytest.approx(auc(model, *sides)) and model.auc > 0.97
    assert auc(model, documents(500, 3, FOR), documents(500, 4, AGAINST)) == pytest.approx(model.auc, abs=0.02)


def test_word_order_counts():
    model = learnt(documents(200, 1, ["New York"]), documents(200, 2, ["York New"]))
    assert model.auc > 0.95 and (model.features_for[0], model.features_against[0]) == ("new york", "york new")


def test_a_script_without_spaces_is_read_by_characters_and_their_pairs():
    model = learnt(
        *(documents(200, seed, [word], units=IDEOGRAPHS, space="") for seed, word in enumerate(["海上", "上海"]))
    )
    assert model.auc > 0.95 and (model.features_for[0], model.features_against[0]) == ("海上", "上海")


def test_a_text_has_no_bearing_on_the_model_that_scores_it(model, sides):
    """Even if all the texts of its fold change sides."""
    texts, is_positive = np.array(sides[0] + sides[1]), np.arange(1000) < 400
    is_moved = folds_of(texts) == 2
    changed = learnt(texts[is_positive ^ is_moved], texts[~is_positive ^ is_moved])
    is_same = changed.probabilities(column(texts)) == model.probabilities(column(texts))
    assert is_same.tolist() == is_moved.tolist()


@pytest.mark.parametrize("sizes", [(500, 500), (100, 2000), (2000, 100)], ids=str)
def test_alike_sides_give_even_odds_whatever_their_sizes(sizes):
    positives, negatives = documents(sizes[0], 1), documents(sizes[1], 2)
    model = learnt(positives, negatives)
    assert model.auc == pytest.approx(0.5, abs=0.08)
    for texts in (positives, negatives, documents(500, 3)):
        assert model.probabilities(column(texts)).mean() == pytest.approx(0.5, abs=0.08)


def test_the_folds_share_a_scale(model):
    texts = documents(5000, 5, AGAINST)
    probabilities, folds = model.probabilities(column(texts)), folds_of(texts)
    is_kept = probabilities > np.quantile(probabilities, 0.8)
    assert [is_kept[folds == fold].mean() for fold in range(FOLDS)] == pytest.approx([0.2] * FOLDS, abs=0.06)


def test_length_alone_tells_nothing():
    model = learnt(documents(400, 1, lengths=(300, 900)), documents(400, 2, lengths=(30, 90)))
    assert auc(model, documents(400, 3, lengths=(300, 900)), documents(400, 4, lengths=(30, 90))) < 0.65


def test_short_texts_do_not_crowd_either_end(model):
    texts = [*documents(1000, 5, AGAINST, lengths=(0, 10)), *documents(1000, 6, AGAINST)]
    is_short = np.argsort(model.probabilities(column(texts))) < 1000
    assert is_short[:100].mean() < 0.65 and is_short[-100:].mean() < 0.65


def test_only_the_texts_and_the_seed_decide_the_model(model, sides):
    def shuffled(texts):
        array = pa.array(random.Random(0).sample(texts, len(texts)), pa.large_string())
        return (pa.chunked_array([array[at : at + 7], array[:0], array[at + 7 : at + 90]]) for at in range(0, 700, 90))

    again = learn(*map(shuffled, sides), 0)
    assert again.to_table() == model.to_table() != learnt(*sides, seed=1).to_table()
    assert (again.auc, again.features_for) == (model.auc, model.features_for)


def test_a_stored_model_scores_each_text_alone(model, sides, tmp_path):
    pq.write_table(model.to_table(), tmp_path / "model.parquet", row_group_size=300_000)
    stored = Resemblance.from_table(pq.read_table(tmp_path / "model.parquet"))
    texts = [*sides[0][:30], "", " \n", "\0", "'", "😀", "\U0010ffff", "tide " * 100_000, "!?" * 1000, "a" * 100_000]
    together = model.probabilities(column(texts))
    assert together.dtype == np.float64 and ((together >= 0) & (together <= 1)).all()
    assert [stored.probabilities(column([text]))[0] for text in texts] == together.tolist()
    assert stored.probabilities(pa.chunked_array([], pa.string())).shape == (0,)
    with pytest.raises(ValueError, match="shape"):
        Resemblance.from_table(model.to_table()[:-1])


def test_case_and_white_space_change_neither_fold_nor_score(model, sides):
    texts = [f"{text} été, l'ωμέγα" for text in sides[0]]
    others = [f"\t{text.upper()}\n".replace(" ", "\u3000\n").replace("'", "’") for text in texts]
    assert model.probabilities(column(others)).tolist() == model.probabilities(column(texts)).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_words_are_cut_as_a_regular_expression_cuts_them(seed):
    chance, buckets = random.Random(seed), {}
    for _ in range(100):
        text = "".join(chance.choices("abZé7Жक𐐀港𠀀のก.,😀\0   \n\xa0", k=chance.randrange(30)))
        words = [match[0] for match in re.finditer(r"[abzé7жक𐐨]+|[港𠀀のก]|([.,😀\0])\1*", text.lower())]
        pairs = zip(["", *words], words, strict=False)
        expected = [spelling for before, word in pairs for spelling in (word, before + word)[: 1 + bool(before)]]
        found = list(spellings(text, np.ones(BUCKETS, bool)))
        assert [spelling.replace(" ", "") for _, spelling in found] == expected
        assert all(buckets.setdefault(spelling, bucket) == bucket for bucket, spelling in found)


def test_long_documents_are_learnt_from_throughout_in_bounded_memory(model):
    def side(seed, telling):
        filler = documents(1, 0, lengths=(30_000, 30_000))[0]
        return (column([f"{filler} {(text + ' ') * 100}"]) for text in documents(FEWEST * 4, seed, telling, 0.3))

    def peak(*sides):
        tracemalloc.start()
        try:
            return learn(*sides, 0), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    long, needed = peak(side(1, FOR), side(2, AGAINST))  # 65 MB of text.
    _, least = peak([column(documents(FEWEST, 1))], [column(documents(FEWEST, 2))])
    assert long.auc > 0.95 and needed < least + 10e6


def test_too_little_to_learn_from_is_refused():
    enough = documents(FEWEST, 1)
    with pytest.raises(UserError, match=f"there are {FEWEST} and {FEWEST - 1}"):
        learnt(enough, enough[1:])
    for word in ("", "same"):
        with pytest.raises(UserError, match="nothing to learn from"):
            learnt([word + " " * number for number in range(FEWEST)], enough)
