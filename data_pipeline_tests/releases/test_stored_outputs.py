"""Output folders that commit 910b309 wrote open whole, and none of their work is done again."""

import json
import os
import tarfile
from contextlib import suppress
from itertools import compress
from pathlib import Path

import fsspec
import numpy as np
import pytest
from transformers import AutoTokenizer

from data_pipeline.stages.upgrade import prepare_output
from data_pipeline_tests.project import Project
from data_pipeline_tests.releases.make_archive import ids_of, loaders

POINTERS = {
    "web/current.json": "prefix",
    "wiki/current.json": "prefix",
    "photos/current.json": "energon",
    "web/exports/npy.json": "folder",
    "wiki/exports/documents.json": "folder",
    "blend/current.json": "fingerprint",
    "_retro/index.json": "path",
    "_retro/current.json": "fingerprint",
}


class Released(Project):
    def __init__(self, parent, name):
        with tarfile.open(Path(__file__).with_name("0.3.0.tar.xz")) as archive:
            archive.extractall(parent, filter="data")
        self.folder = parent / name
        self.config, self.out = self.folder / "pipeline.yaml", self.folder / "out"
        self.given = json.loads(self.config.read_text())

    def paths(self):
        return {name: json.loads((self.out / name).read_text())[key] for name, key in POINTERS.items()}

    def files(self, *patterns):
        return {file: file.read_bytes() for own in patterns for file in self.out.glob(own) if file.is_file()}

    def computed(self):
        """The stored scores and vectors, wherever they are kept."""
        return {file.name: content for file, content in self.files("**/scores/*/*", "**/vectors/*/*").items()}


@pytest.fixture
def released(tmp_path):
    return Released(tmp_path, "everything")


def check_loaders_resume(project):
    saved = json.loads((project.folder / "states.json").read_text())
    for name, loader in loaders(project.out).items():
        loader.load_state_dict(saved[name]["state"])
        assert ids_of(next(iter(loader))) == saved[name]["next"] != {}


def test_it_is_read_without_a_run(released):
    before = released.files("**/*")
    assert released.command("verify", "--source=web", "--source=wiki", "--source=photos").count("sound") == 3
    dropped = released.table().query("drop_reason == 'near_duplicate'").iloc[0]
    traced = json.loads(
        released.command("inspect", "web", "--file", dropped.file, "--line", int(dropped.line), "--json")
    )
    raw = (released.folder / "raw/web" / dropped.file).read_text().splitlines()
    assert traced["text"] == json.loads(raw[dropped.row])["text"]
    assert len(json.loads(released.command("search", "a function call", "--json"))) == 5
    check_loaders_resume(released)
    assert {name: content for name, content in released.files("**/*").items() if name in before} == before


def test_a_run_scores_and_embeds_nothing_again(released):
    computed = released.computed()
    paths, published = released.paths(), released.files("*/datasets/**/*", "*/exports/*/*/*", "_retro/*/*/*")
    printed = released.command("run")
    assert "scoring with" not in printed and "embedding with" not in printed
    assert released.computed() == computed and len(computed) >= 4
    assert released.paths() == paths
    assert all(file.read_bytes() == content for file, content in published.items())
    assert released.command("verify").count("sound") == 3
    check_loaders_resume(released)
    assert "Up to date" in released.command("run")
    released.command("clean", "--scores")
    assert released.computed() == computed and not list(released.out.glob("*/work"))


def test_an_upgrade_that_is_killed_at_any_point_carries_on(tmp_path, monkeypatch):
    def tree(project):
        files = project.files("**/*").items()
        return {file.relative_to(project.out): content for file, content in files if ".staging" not in file.parts}

    whole, cut = (Released(tmp_path / name, "everything") for name in ("whole", "cut"))
    for project in (whole, cut):
        (project.out / "web/work/mine.txt").touch()
    prepare_output(whole.settings())
    moves, honest = [], os.replace

    def one_move_at_a_time(source, target):
        if target not in moves:
            moves.append(target)
            honest(source, target)
            raise KeyboardInterrupt
        honest(source, target)

    monkeypatch.setattr(os, "replace", one_move_at_a_time)
    for _ in range(100):
        with suppress(KeyboardInterrupt):
            prepare_output(cut.settings())
            break
    assert 20 < len(moves) < 99 and (cut.out / "web/work/mine.txt").exists()
    pins = {name for name in {*tree(cut), *tree(whole)} if name.name.startswith("pin-")}  # They hold inodes' times.
    assert {name: content for name, content in tree(cut).items() if name not in pins} == {
        name: content for name, content in tree(whole).items() if name not in pins
    }


def test_only_the_texts_whose_ids_change_are_scored_again(tmp_path):
    from tokenizers import Tokenizer

    project = Released(tmp_path, "rebuilt_tokenizer")
    tokenizer = Tokenizer.from_file(str(project.folder / "model/tokenizer.json"))
    texts = [json.loads(line)["text"] for line in (project.folder / "raw/web/a.jsonl").read_text().splitlines()]
    ids, before = [tokenizer.encode(text).ids for text in texts], project.table()
    rebuilt = AutoTokenizer.from_pretrained(project.folder / "model")
    changed = np.array([own != rebuilt.encode(text) for own, text in zip(ids, texts, strict=True)])
    assert 0 < changed.sum() < len(texts) and "keeps its scores" in project.command("plan")

    assert project.build()["scoring"] == sum(len(own) for own in compress(ids, changed))
    after = project.table()
    assert after.loss[~changed].equals(before.loss[~changed]) and (after.loss != before.loss)[changed].all()
    kept = after.dropna(subset="position").sort_values("position").row
    assert project.sequences() == [[*ids[row], 0] for row in kept]


def test_an_output_in_object_storage_is_upgraded(released, s3_bucket):
    fsspec.filesystem("s3").put(f"{released.out}/", f"{s3_bucket}/out/", recursive=True)
    assert "scoring" not in released.build(f"output={s3_bucket}/out", source="wiki")
    assert (
        released.look(f"output={s3_bucket}/out", source="wiki").published().prefix
        == released.paths()["wiki/current.json"]
    )
