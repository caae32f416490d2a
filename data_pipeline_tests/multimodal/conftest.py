import json
import tarfile
import warnings

import pytest

from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import build_asset
from data_pipeline.stages.status import publications, why_stale
from data_pipeline_tests.multimodal import models
from data_pipeline_tests.project import Project


class Media(Project):
    """A project whose one source, `media`, is multimodal. Its tokenizer does not exist, as nothing may need it."""

    def __init__(self, folder):
        super().__init__(folder, folder / "absent")
        self.raw = folder / "raw/media"
        self.set()

    def set(self, **settings):
        self.configure(sources={"media": {"kind": "multimodal", "path": "raw/media", **settings}})

    def put(self, files):
        for name, content in files.items():
            (self.raw / name).parent.mkdir(parents=True, exist_ok=True)
            (self.raw / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def look(self):
        return super().look(source="media")

    def why_stale(self):
        return why_stale(self.look())

    def faults(self):
        (step,) = publications(self.look())
        return step.verify(step.published())

    def report_section(self):
        (step,) = publications(self.look())
        return step.report_section(step.published())

    def build(self):
        """Returns the amount of work done, by activity."""
        with open_build(self.settings(), "media") as build:
            for asset in ("raw_media", "media_shards", "energon_dataset"):
                build_asset(build, asset)
            return {activity: meter.done for activity, meter in build.meters.items() if meter.done}

    def current(self, source="media"):
        return super().current(source)

    def table(self, source="media"):
        return super().table(source)

    def published(self, source="media"):
        return super().published(source)

    def reasons(self):
        return self.table().drop_reason.fillna("kept").tolist()

    @property
    def energon(self):
        return self.out / self.current()["energon"]

    def samples(self):
        """The kept records' parts, as `tarfile` reads them, with the JSON parsed."""
        found = {}
        for path in self.energon.glob("*.tar"):
            with tarfile.open(path) as tar:
                for member in tar:
                    key, _, part = member.name.partition(".")
                    content = tar.extractfile(member).read()
                    found.setdefault(key, {})[part] = json.loads(content) if part == "json" else content
        keys = self.table().key.dropna().tolist()
        assert sorted(keys) == sorted(found)
        return [found[key] for key in keys]

    def said(self):
        return [[turn["value"] for turn in sample["json"]["conversations"]] for sample in self.samples()]

    def through_energon(self, split="train", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from megatron.energon import WorkerConfig, get_loader, get_val_dataset

            config = WorkerConfig(rank=0, world_size=1, num_workers=0)
            dataset = get_val_dataset(self.energon, split_part=split, batch_size=None, worker_config=config, **options)
            return list(get_loader(dataset))


@pytest.fixture
def media(tmp_path):
    return Media(tmp_path / "project")


@pytest.fixture(scope="session")
def idefics(tmp_path_factory):
    """A folder with a random model of SmolVLM's architecture, and its processor."""
    return models.save_idefics(tmp_path_factory.mktemp("idefics"))


@pytest.fixture(scope="session")
def llava(tmp_path_factory):
    return models.save_llava(tmp_path_factory.mktemp("llava"))


@pytest.fixture(scope="session")
def chatml(tmp_path_factory):
    """A tokenizer alone."""
    return models.save_chatml(tmp_path_factory.mktemp("chatml"))
