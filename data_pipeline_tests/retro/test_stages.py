import importlib.util
import shutil
from pathlib import Path

import pytest

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.execution import shards
from data_pipeline.retro import RetroDataset, blocks
from data_pipeline.stages.build import look_at
from data_pipeline.stages.clean import old_versions, unfinished_sources
from data_pipeline.stages.publication import Waiting
from data_pipeline.stages.retro import chunks, neighbors
from data_pipeline.stages.retro.search import search
from data_pipeline.stages.status import publications, why_stale
from data_pipeline_tests import tiny
from data_pipeline_tests.retro.pipeline import (
    CHUNK,
    build_index,
    check_against_brute_force,
    embed,
    find_neighbors,
    flip_a_byte,
    run,
)

TEXTS = tiny.texts(30, longest=80)
IVF = "retro.index=IVF4,Flat", "retro.nprobe=4"


def chunks_in(sequences):
    return sum(-(-(len(tokens) - 1) // CHUNK) for tokens in sequences)


def why_retro_stale(settings):
    return why_stale(look_at(settings, "_retro"))


def current_chunks(source):
    return publications(source)[-1].stored()


def results(project):
    files = sorted(path for path in (project.out / "_retro").rglob("*") if path.is_file())
    return {str(path.relative_to(project.out)): path.read_bytes() for path in files}


@pytest.mark.parametrize("index", [(), IVF])
def test_neighbours_are_the_nearest_training_chunks_outside_the_samples_documents_and_their_copies(retro, index):
    sources = {"web": {"path": "raw/web", "sampling": {"drop_duplicates": False}}, "code": {"path": "raw/code"}}
    retro.configure(sources=sources, retro=retro.given["retro"] | {"neighbors": 3})
    retro.write("a.jsonl", [*TEXTS[:15], *TEXTS[:4], "Spaces follow" + " " * 900 + "and end."])
    retro.write("a.jsonl", TEXTS[10:], source="code")
    assert run(retro, *index).missing
    for split in ("train", "valid"):
        check_against_brute_force(retro, {"web": 16, "code": 16}, split)


def test_a_held_out_source_is_neither_embedded_nor_found(retro):
    retro.configure(sources={"web": {"path": "raw/web"}, "exam": {"path": "raw/exam", "use_for": "valid"}})
    retro.write("a.jsonl", TEXTS[:20])
    retro.write("a.jsonl", TEXTS[17:23], source="exam")
    assert embed(retro, "retro.split=null") == chunks_in(retro.sequences())
    run(retro, "retro.split=null")
    check_against_brute_force(retro, {"web": 17}, "valid")


def test_a_missing_neighbour_is_padding(retro):
    retro.write("a.jsonl", [" ".join(TEXTS[:4]), "Brief."])
    assert run(retro, "retro.split=100").missing
    check_against_brute_force(retro, {"web": 2})


def test_a_new_drop_embeds_only_its_own_documents(retro):
    retro.write("a.jsonl", TEXTS[:20])
    first = embed(retro)
    assert first == chunks_in(retro.sequences())
    run(retro)
    assert (embed(retro), why_stale(retro.look()), why_retro_stale(retro.settings())) == (0, [], [])
    retro.write("b.jsonl", TEXTS[20:])
    with pytest.raises(Waiting, match=r"web \(1 new file"):
        find_neighbors(retro.settings())
    retro.build()
    assert why_stale(retro.look())
    assert embed(retro) == chunks_in(retro.sequences()) - first
    assert why_retro_stale(retro.settings())
    with pytest.raises(UserError, match=r"blend in .* has changed"):
        RetroDataset(retro.out)
    run(retro)
    check_against_brute_force(retro, {"web": 24})
    assert embed(retro, "sampling.seed=5") == 0


def test_each_setting_redoes_only_what_depends_on_it(retro, monkeypatch):
    retro.write("a.jsonl", TEXTS)
    first = run(retro, *IVF)
    monkeypatch.setattr(blocks, "fill_part", None)
    for change in ("seed=1", "sequence_length=32", "train_samples=9", "neighbors=1", "nprobe=3"):
        changed = *IVF, f"retro.{change}"
        assert why_retro_stale(retro.settings(*changed))
        assert embed(retro, *changed) == 0
        assert find_neighbors(retro.settings(*changed)).fingerprint != first.fingerprint
        assert not why_retro_stale(retro.settings(*changed))
    monkeypatch.setattr(neighbors, "_query_block", None)
    assert run(retro, *IVF) == first
    for change in ("chunk_length=8", "pooling=cls", "precision=bf16"):
        assert why_stale(retro.look(f"retro.{change}"))


@pytest.mark.parametrize(
    ("module", "step"), [(chunks, "_embed_block"), (blocks, "fill_part"), (neighbors, "_query_block")]
)
def test_an_interrupted_step_carries_on_to_the_same_bytes(retro, monkeypatch, module, step):
    retro.write("a.jsonl", TEXTS)
    real, done, room = getattr(module, step), [], 1000

    def limited(*arguments):
        if len(done) == room:
            raise KeyboardInterrupt
        done.append(step)
        return real(*arguments)

    monkeypatch.setattr(module, step, limited)
    run(retro, *IVF)
    expected, steps = results(retro), len(done)
    shutil.rmtree(retro.out)
    room = steps + 1
    with pytest.raises(KeyboardInterrupt):
        run(retro, *IVF)
    assert not (retro.out / "_retro/current.json").exists()
    room = 1000
    run(retro, *IVF)
    assert (results(retro), len(done)) == (expected, 2 * steps)


def test_worker_processes_build_the_same_index(retro, monkeypatch):
    retro.write("a.jsonl", TEXTS)
    embed(retro)
    alone = build_index(retro.settings(*IVF))
    shutil.rmtree(retro.out / "_retro")
    monkeypatch.setattr(shards, "WORTH_A_POOL", 0)
    monkeypatch.setattr(shards, "COST_OF_A_TRIP", 1)
    assert build_index(retro.settings(*IVF, "execution.workers=2")) == alone


def test_ray_finds_the_right_neighbours(retro, ray_cluster):
    retro.write("a.jsonl", TEXTS)
    retro.command("run", *IVF, "execution.engine=ray", env=ray_cluster.env)
    check_against_brute_force(retro, {"web": 24})


def test_damage_is_noticed_and_mended(retro):
    retro.write("a.jsonl", TEXTS)
    total = embed(retro)
    flip_a_byte(Path(current_chunks(retro.look()).block(retro.look().work, 0).path))
    with pytest.raises(UserError, match=r"damaged.*run again"):
        find_neighbors(retro.settings())
    assert 0 < embed(retro) < total / 2
    index = build_index(retro.settings())
    sound = (retro.out / index.path).read_bytes()
    flip_a_byte(retro.out / index.path)
    block = retro.out / find_neighbors(retro.settings()).folder / "train-000000000000.parquet"
    assert (retro.out / index.path).read_bytes() == sound
    block.write_bytes(block.read_bytes()[:-9])
    with pytest.raises(DamagedFile, match="Once it is deleted"):
        RetroDataset(retro.out)[0]
    block.unlink()
    assert why_retro_stale(retro.settings())
    run(retro)
    check_against_brute_force(retro, {"web": 24})


def test_cleaning_leaves_what_is_current(retro):
    retro.write("a.jsonl", TEXTS[:10])
    run(retro, "retro.pooling=cls")
    run(retro)
    retro.write("a.jsonl", TEXTS[10:])
    retro.build()
    assert unfinished_sources(retro.settings()) == ["web"] and not old_versions(retro.look(source="_retro"))
    run(retro)
    retro.clean()
    assert sorted(path.name for path in retro.out.glob("_work/vectors/*/*")) == sorted(
        current_chunks(retro.look()).blocks
    )
    assert [len(list(retro.out.glob(f"_retro/{kind}/*"))) for kind in ("indexes", "neighbors")] == [1, 1]
    assert not why_retro_stale(retro.settings())
    check_against_brute_force(retro, {"web": 16})


def test_an_output_in_object_storage(retro, s3_bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    retro.write("a.jsonl", TEXTS[:10])
    remote = *IVF, f"output={s3_bucket}/out"
    assert run(retro, *remote) == run(retro, *IVF)
    ours, expected = (RetroDataset(output).batch([3, 0]) for output in (f"{s3_bucket}/out", retro.out))
    assert {key: value.tolist() for key, value in ours.items()} == {k: v.tolist() for k, v in expected.items()}
    assert search(retro.settings(*remote), "class", 2) == search(retro.settings(*IVF), "class", 2)


def test_without_faiss_the_error_comes_first_and_says_how_to_install_it(retro, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "faiss" else find(name, *rest))
    retro.write("a.jsonl", TEXTS[:3])
    with pytest.raises(UserError, match=r'in a clone .* pip install "\.\[retro\]"'):
        embed(retro)
    assert not (retro.out / "_work").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sequence_length=100", "100 is not a multiple of chunk_length 16"),
        ("split=98;1;1", "expected up to three shares"),
        ("split=0,1", "cannot be 0"),
        ("neighbours=3", "did you mean 'neighbors'"),
    ],
)
def test_wrong_settings(retro, change, message):
    with pytest.raises(UserError, match=message):
        retro.settings(f"retro.{change}")


def test_a_split_may_be_written_in_several_ways(retro):
    assert {retro.settings(f"retro.split={way}").retro.split for way in ("98, 1, 1", "[98,1,1]", "98/1/1")} == {
        "98,1,1"
    }
