"""The index, the search that bars documents, and the measure of recall, on made-up vectors."""

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.retro import index as indexes
from data_pipeline.retro.chunks import OFFSET_BITS, chunk_counts, chunk_ids, cut
from data_pipeline.retro.nearest import Barred, nearest
from data_pipeline.retro.recall import ExactSearch, choose_nprobe, measure

WIDTH = 16


@pytest.fixture(autouse=True)
def _one_faiss_thread():
    with indexes.faiss_threads(1):
        yield


def unit_vectors(count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def ids_of(counts):
    return chunk_ids(np.arange(len(counts)), np.array(counts), 64)


def built(folder, factory, ids, vectors, parts=1):
    empty, trained = indexes.new_index(factory, WIDTH), folder / "trained"
    pieces = np.array_split(np.arange(len(ids)), parts if indexes.is_mergeable(empty) else 1)
    indexes.train(empty, factory, vectors, trained)
    files = [folder / f"part{number}" for number in range(len(pieces) + indexes.is_mergeable(empty))]
    for file, rows in zip(files, [*pieces, None], strict=False):  # The last is empty.
        indexes.fill(
            trained, [] if rows is None else [(ids[some], vectors[some]) for some in np.array_split(rows, 2)], file
        )
    with (folder / "index").open("wb") as stream:
        indexes.merge(trained, files, stream)
    return indexes.open_index(folder / "index")


def flat(ids, vectors):
    index = indexes.new_index("Flat", WIDTH)
    index.add_with_ids(vectors, ids)
    return index


@given(st.lists(st.integers(2, 40), min_size=1, max_size=8), st.integers(1, 9))
def test_chunks_cover_each_document_but_its_eod(lengths, size):
    documents = [np.arange(length) + 100 * number for number, length in enumerate(lengths)]
    chunks = cut(documents, size)
    ids = chunk_ids(np.arange(len(lengths)), chunk_counts(np.array(lengths), size), size)
    assert np.concatenate(chunks).tolist() == [token for document in documents for token in document[:-1]]
    assert [divmod(int(id), 2**OFFSET_BITS) for id in ids] == [divmod(int(chunk[0]), 100) for chunk in chunks]
    assert all(len(chunk) <= size and chunk[0] // 100 == chunk[-1] // 100 for chunk in chunks)


@pytest.mark.parametrize(
    ("factory", "in_parts"),
    [
        ("IVF8,SQ8", True),
        ("IVF8_HNSW4,Flat", True),
        ("PCA8,IVF8,PQ4x4np", True),
        ("IVF8,PQ8x4fs", False),
        ("IVF8,SQ4,RFlat", False),
        ("IDMap,IVF8,Flat", False),
        ("HNSW8", False),
        ("Flat", False),
    ],
)
def test_an_index_made_in_parts_finds_what_one_filled_at_once_does(tmp_path, factory, in_parts):
    ids, vectors = ids_of([7] * 100), unit_vectors(700)
    ours, whole = built(tmp_path, factory, ids, vectors, parts=3), faiss.read_index(str(tmp_path / "trained"))
    assert indexes.is_mergeable(whole) == in_parts
    whole.add_with_ids(vectors, ids)
    queries = unit_vectors(20, seed=1)
    expected = whole.search(queries, 5)[1] if "IVF" in factory else flat(ids, vectors).search(queries, 5)[1]
    assert ours.ntotal == faiss.read_index(str(tmp_path / "index")).ntotal == 700
    assert np.array_equal(ours.search(queries, 5)[1], expected)


def test_the_default_follows_the_size():
    sizes = [100, 19_999, 20_000, 100_000, 10**7, 10**10]
    expected = ["Flat", "Flat", "IVF256,SQ8", "IVF1024,SQ8", "IVF8192,SQ8", "IVF65536,SQ8"]
    assert list(map(indexes.default_factory, sizes)) == expected


def test_a_factory_that_cannot_work_is_explained(tmp_path):
    with pytest.raises(UserError, match=r"retro\.index: FAISS cannot make 'IVF8,Nonsense'"):
        indexes.new_index("IVF8,Nonsense", WIDTH)
    with pytest.raises(UserError, match=r"cannot train 'IVF512,SQ8' on 100 chunks: .*clusters"):
        built(tmp_path, "IVF512,SQ8", ids_of([100]), unit_vectors(100))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 3, 400]), min_size=1, max_size=6), st.integers(1, 5), st.data())
def test_nearest_equals_brute_force_however_long_the_barred_documents_are(counts, count, data):
    ids, vectors, queries = ids_of(counts), unit_vectors(sum(counts)), unit_vectors(6, seed=1)
    queries[5] = 0
    # Equal keys stand for copies.
    keys = np.array(data.draw(st.lists(st.integers(0, 4), min_size=len(counts), max_size=len(counts))), np.uint64)
    barred = [data.draw(st.sets(st.integers(0, 4), min_size=1)) for _ in range(2)]
    owners, barred_keys = np.array([(group, key) for group in (0, 1) for key in barred[group]], np.uint64).T
    found = nearest(flat(ids, vectors), keys, queries, count, Barred(np.arange(6) // 3, owners, barred_keys))
    for row, query in enumerate(queries[:5]):
        allowed = [id for id in ids[np.argsort(-vectors @ query)] if keys[id >> OFFSET_BITS] not in barred[row // 3]]
        assert found[row].tolist() == (allowed + [-1] * count)[:count]
    assert found[5].tolist() == [-1] * count


def truth_of(ids, keys, vectors):
    own = keys[ids >> OFFSET_BITS]
    exact = ExactSearch(vectors[::10].copy(), own[::10])
    for rows in np.array_split(np.arange(len(ids)), 3):
        exact.add(ids[rows], own[rows], vectors[rows])
    return exact.result()


def test_recall_equals_a_naive_count_and_nprobe_is_the_least_that_reaches_the_target(tmp_path):
    ids, vectors, keys = ids_of([10] * 300), unit_vectors(3000), np.arange(300, dtype=np.uint64)
    index, truth = built(tmp_path, "IVF64,Flat", ids, vectors), truth_of(ids, keys, vectors)

    def naive(nprobe):
        indexes.set_nprobe(index, nprobe)
        hits = 0
        for document, (query, found) in enumerate(zip(vectors[::10], index.search(vectors[::10], 20)[1], strict=True)):
            right, got = (
                own[own >> OFFSET_BITS != document][:10] for own in (ids[np.argsort(-vectors @ query)], found)
            )
            hits += len(set(right) & set(got))
        return hits / 3000

    assert naive(4) == pytest.approx(measure(index, keys, truth)[0], abs=0.001)
    assert naive(4) < 0.8
    nprobe = choose_nprobe(index, keys, truth, 0.95)
    assert naive(round(nprobe / 2**0.5)) < 0.95 <= naive(nprobe)


def test_repeated_chunks_do_not_count_as_misses():
    vectors = np.concatenate([np.repeat(unit_vectors(10), 30, axis=0), np.repeat(unit_vectors(1, 1), 200, axis=0)])
    ids, keys = ids_of([1] * 500), np.arange(500, dtype=np.uint64)
    assert measure(flat(ids[::-1].copy(), vectors[::-1].copy()), keys, truth_of(ids, keys, vectors)) == (1.0, 30)
