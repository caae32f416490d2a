import os

import pytest
from hypothesis import HealthCheck, settings

from data_pipeline.execution.devices import LOCKS_VARIABLE
from data_pipeline_tests import tiny
from data_pipeline_tests.project import Project
from data_pipeline_tests.ray_cluster import ray_cluster  # noqa: F401
from data_pipeline_tests.s3 import s3_bucket  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
for variable in ("DAGSTER_HOME", "DATA_PIPELINE_CONFIG"):
    os.environ.pop(variable, None)


@pytest.fixture(scope="session", autouse=True)
def own_device_locks(tmp_path_factory):
    """So that the tests' models wait neither for those of other test workers nor for a real run's."""
    os.environ[LOCKS_VARIABLE] = str(tmp_path_factory.mktemp("locks") / "devices")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a random Llama and a small byte-level tokenizer."""
    return tiny.save_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def project(tmp_path, tiny_model):
    """Scores with the tiny model. Its source `web` has no files yet."""
    return Project(tmp_path / "project", tiny_model)


@pytest.fixture
def unscored(project):
    project.configure(scoring=None)
    return project
