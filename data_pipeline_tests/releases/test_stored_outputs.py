"""Output folders that commit 910b309 wrote open whole, and none of their work is done again."""

import json
import tarfile
from pathlib import Path

import pytest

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
