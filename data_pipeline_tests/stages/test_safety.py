"""What is in use survives trials, vanished files and a wrong `output`."""

import json
import shlex
import shutil

import pytest

from data_pipeline.errors import UserError
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import publish_blend
from data_pipeline.stages.status import why_stale
from data_pipeline.training import open_gpt_datasets
from data_pipeline_tests import tiny
from data_pipeline_tests.multimodal.conftest import Media
from data_pipeline_tests.multimodal.drawing import captioned


def published_files(project):
    aside = ("_work", "_variants", "_models", ".staging")
    files = (file for file in project.out.rglob("*") if file.relative_to(project.out).parts[0] not in aside)
    return {file: file.read_bytes() for file in files if file.is_file()}


def test_the_trial_that_plan_recommends_replaces_nothing(project):
    project.write("a.jsonl", tiny.texts(60, longest=10))
    project.command("run", "scoring=null")
    before = published_files(project)
    advice = shlex.split(project.command("plan", "sampling.quantiles=[0, 0.5]").splitlines()[-1])
    assert "_variants/trial" in project.command(*advice[1:])
    assert published_files(project) == before
    trial = project.current("_variants/trial/web")
    assert (trial["read"], trial["kept"]) == (50, 25)
    assert len(open_gpt_datasets(project.out / "_variants/trial", sequence_length=8, split="100")[0])
    assert (project.out / "_variants/trial" / trial["tokenizer"]).exists()
    assert project.build()["scoring"] == project.table().scored_tokens[50:].sum()


def test_a_trial_replaces_only_a_trial(unscored):
    unscored.write("a.jsonl", tiny.texts(9))
    unscored.write("a.jsonl", tiny.texts(9, seed=1), source="new")
    for limit in (3, 4):
        unscored.build(f"sources.web.limit={limit}")
        publish_blend(unscored.settings(f"sources.web.limit={limit}"))
        assert unscored.current()["read"] == limit
    unscored.configure(sources={"web": {"path": "raw/web", "limit": 4}})
    assert why_stale(unscored.look()) == ["it was published as a trial"]
    assert unscored.build() == {}
    before = published_files(unscored)
    unscored.build("sources.web.limit=2")
    unscored.build("sources.new={path: raw/new, limit: 2}", source="new")  # It would enter the blend.
    assert published_files(unscored) == before
    assert [unscored.current(f"_variants/trial/{name}")["read"] for name in ("web", "new")] == [2, 2]


def test_a_trial_of_a_held_out_source_leaves_the_training_source_alone(unscored):
    unscored.configure(sources={"web": {"path": "raw/web"}, "exam": {"path": "raw/exam", "use_for": "valid"}})
    unscored.write("a.jsonl", tiny.texts(9))
    unscored.write("a.jsonl", tiny.texts(9)[:6], source="exam")
    unscored.build()
    before = published_files(unscored)
    for source in ("exam", "web"):
        unscored.build("sources.exam.limit=2", source=source)
    assert published_files(unscored) == before and unscored.current("_variants/trial/web")["dropped"] == {"held_out": 2}


@pytest.fixture
def mounted(unscored):
    unscored.write("a.jsonl", tiny.texts(10))
    for number in range(9):
        unscored.write(f"disk/{number}.jsonl", tiny.texts(10, seed=1 + number))
    unscored.build()
    return unscored


def test_a_source_that_mostly_vanishes_stops_the_run_until_that_is_accepted(mounted):
    published, disk = mounted.published(), mounted.folder / "raw/web/disk"
    away = disk.rename(mounted.folder / "away")
    for _ in range(2):
        with pytest.raises(UserError, match=r"90% of the 100 records .* disk/0\.jsonl.*sources\.web\.max_missing=1"):
            mounted.build()
    mounted.command("clean")
    assert mounted.published() == published
    away.rename(disk)
    assert mounted.build() == {}
    shutil.rmtree(disk)
    mounted.build("sources.web.max_missing=1")
    assert (mounted.current()["read"], why_stale(mounted.look())) == (10, [])


def test_a_dangling_link_is_no_removal(unscored):
    for name in "ab":
        unscored.write(f"../elsewhere/{name}.jsonl", tiny.texts(10, seed=ord(name)))
        (unscored.folder / f"raw/web/{name}.jsonl").symlink_to(unscored.folder / f"raw/elsewhere/{name}.jsonl")
    unscored.build()
    (unscored.folder / "raw/elsewhere/b.jsonl").unlink()
    with pytest.raises(UserError, match=r"50% .* b\.jsonl"):
        unscored.build()
    (unscored.folder / "raw/web/b.jsonl").unlink()
    unscored.build()
    assert unscored.current()["read"] == 10


def test_what_a_user_does_on_purpose_is_no_loss(mounted):
    disk = mounted.folder / "raw/web/disk"
    for number in range(3):
        (disk / f"{number}.jsonl").unlink()
    mounted.build()
    (disk.parent / "packed.jsonl").write_text("".join(file.read_text() for file in disk.iterdir()))
    shutil.rmtree(disk)
    mounted.build()
    assert mounted.current()["read"] == 70
    mounted.build("sources.web.exclude=packed.jsonl")
    mounted.write("z.jsonl", ["one"], source="other")
    mounted.build("sources.web.path=raw/other")
    assert mounted.current()["read"] == 1


def test_vanished_media_stop_the_run(tmp_path):
    media = Media(tmp_path / "project").put(captioned(10))
    media.build()
    for number in range(9):
        (media.raw / f"{number}.jpg").unlink()
    with pytest.raises(UserError, match=r"(?s)media of 9 of the 10 samples.*max_missing=1"):
        media.build()
    media.set(max_missing=1)
    media.build()
    assert media.current()["kept"] == 1


@pytest.mark.parametrize("output", ["mine", "raw/web/more", "."])
def test_a_folder_with_other_files_is_not_taken_for_the_output(unscored, output):
    unscored.write("more/a.jsonl", tiny.texts(3))
    unscored.write("b.jsonl", tiny.texts(3, seed=1))
    (unscored.folder / "mine/web/work").mkdir(parents=True)
    (unscored.folder / "mine/report.html").write_text("mine")
    before = set(unscored.folder.rglob("*"))
    with pytest.raises(UserError, match="holds files that the pipeline did not write"):
        unscored.build(f"output={output}")
    assert "did not write" in unscored.command("clean", status=1, env=pointed_at(unscored, output))
    assert {path for path in unscored.folder.rglob("*") if path.name != "other.yaml"} == before


def pointed_at(project, output):
    (project.folder / "other.yaml").write_text(json.dumps(project.given | {"output": output}))
    return {"DATA_PIPELINE_CONFIG": str(project.folder / "other.yaml")}


def test_an_output_of_a_later_release_is_refused(unscored):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.build()
    (unscored.out / "_output.json").write_text('{"format_version": 3}')
    with pytest.raises(UserError, match="Upgrade data-pipeline"):
        unscored.build()


def test_sources_named_like_a_lock_do_not_collide(unscored):
    unscored.configure(sources={name: {"path": "raw/web"} for name in ("web", "web.lock", "web.files")})
    unscored.write("a.jsonl", tiny.texts(3))
    with open_build(unscored.settings(), "web"):
        for name in ("web.lock", "web.files"):
            unscored.build(source=name)
    unscored.build()
    assert unscored.sequences("web.lock") == unscored.sequences("web.files") == unscored.sequences()


def test_weights_that_cannot_be_loaded_fail_before_any_reading(project, tmp_path):
    model = shutil.copytree(project.model, tmp_path / "pickled")
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    project.write("a.jsonl", tiny.texts(3))
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        project.build(f"scoring.model={model}")
    assert not (project.out / "_work").exists()
