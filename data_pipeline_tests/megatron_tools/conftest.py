import nltk
import pytest
from nltk.tabdata import TabEncoder
from nltk.tokenize.punkt import PunktTrainer

from data_pipeline.megatron_tools import inputs
from data_pipeline.readers import reader, records
from data_pipeline_tests import tiny


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")  # So that what the commands set is undone.


@pytest.fixture
def small_parts(monkeypatch):
    """Many parts of several batches each, from a few kilobytes."""
    monkeypatch.setattr(inputs, "PART_BYTES", 1024)
    monkeypatch.setattr(reader, "AHEAD_BYTES", 256)
    monkeypatch.setattr(records, "BATCH_RECORDS", 7)


@pytest.fixture(scope="session")
def gpt2_flags(tmp_path_factory):
    vocabulary, merges = tiny.byte_level().model.save(str(tmp_path_factory.mktemp("vocabulary")))
    return ["--tokenizer-type", "GPT2BPETokenizer", "--vocab-file", vocabulary, "--merge-file", merges]


@pytest.fixture
def punkt(tmp_path, monkeypatch):
    """A Punkt model for the language `python`, where NLTK looks for one."""
    model, tabs = PunktTrainer(" ".join(tiny.texts(300))).get_params(), TabEncoder()
    folder = tmp_path / "nltk/tokenizers/punkt_tab/python"
    folder.mkdir(parents=True)
    (folder / "collocations.tab").write_text(tabs.tups2tab(model.collocations))
    (folder / "sent_starters.txt").write_text(tabs.set2txt(model.sent_starters))
    (folder / "abbrev_types.txt").write_text(tabs.set2txt(model.abbrev_types | {"dr"}))
    (folder / "ortho_context.tab").write_text(tabs.ivdict2tab(model.ortho_context))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk")])
