"""The manual's examples run, and it names every setting, reason and column."""

import re
import typing

import pytest

from data_pipeline.config.load import load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.section import Section
from data_pipeline.selection.reasons import MEANINGS
from data_pipeline.stages.text.document_table import DOCUMENTS
from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def settings_in(kind):
    if isinstance(kind, type) and issubclass(kind, Section):
        for name, field in kind.model_fields.items():
            yield name
            yield from settings_in(field.annotation)
    for inner in typing.get_args(kind):
        yield from settings_in(inner)


def test_everything_is_named():
    manual = "".join(page.read_text() for page in PAGES)
    settings = set(settings_in(Pipeline)) - {"multimodal_sources"}  # Users write those under `sources`.
    assert [name for name in (*settings, *MEANINGS, *DOCUMENTS.names) if f"`{name}`" not in manual] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page


@pytest.mark.parametrize("page", ["README.md", "docs/settings.md", "docs/inputs.md"])
def test_the_settings_shown_are_valid(tmp_path, page):
    (tmp_path / "pipeline.yaml").write_text(blocks(page, "yaml")[0])
    assert "web" in load_settings(tmp_path / "pipeline.yaml", ["tokenizer.name=any"]).sources


@pytest.mark.parametrize("page", ["docs/sampling.md", "docs/outputs.md"])
def test_the_sections_shown_are_valid(unscored, page):
    unscored.config.write_text(blocks(page, "yaml")[0])
    settings = unscored.settings("tokenizer.name=any", "sources.web.path=raw")
    assert settings.sampling.bounded or settings.features


@pytest.mark.filterwarnings("ignore")
def test_the_python_examples_run(unscored, monkeypatch, capsys):
    unscored.write("a.jsonl", tiny.texts(5))
    monkeypatch.chdir(unscored.folder)
    for page in ("docs/architecture.md", "docs/outputs.md"):
        exec(blocks(page, "python")[0], {})
    assert unscored.current()["prefix"] in capsys.readouterr().out
