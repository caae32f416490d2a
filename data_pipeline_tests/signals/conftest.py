import pytest

from data_pipeline_tests import tiny
from data_pipeline_tests.classifiers.models import save_fasttext
from data_pipeline_tests.scoring.classifiers import save_classifier


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with a model of each kind. The language model has a tokenizer of its own."""
    folder = tmp_path_factory.mktemp("signals")
    tiny.save_tokenizer(tiny.save_model(folder / "other", seed=1), tiny.byte_level(400))
    save_classifier(folder / "grader")
    save_classifier(folder / "topics", ["sport", "science"])
    save_fasttext(folder / "hq.bin")
    return folder
