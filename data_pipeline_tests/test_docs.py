"""The manual's examples run, and it names every setting, reason and column."""

import re
import shlex
import typing

import pytest
from typer.main import get_command

from data_pipeline.cli.app import app
from data_pipeline.config.load import load_settings
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.section import Section
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.progress import compact
from data_pipeline.selection.reasons import MEANINGS
from data_pipeline.stages import steps
from data_pipeline.stages.status import plan, why_stale
from data_pipeline.stages.text.document_table import DOCUMENTS
from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def settings_in(kind):
    if isinstance(kind, type) and issubclass(kind, Section):
        for name, field in kind.model_fields.items():
            yield field.alias or name, field
            yield from settings_in(field.annotation)
    for inner in typing.get_args(kind):
        yield from settings_in(inner)


def settings_tables():
    """The names and the default in each row of a table of settings."""
    for table in re.findall(r"(?:^\|.*\n)+", "".join(page.read_text() for page in PAGES), re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
        if "Default" in header and re.search("Setting|`", header[(at := header.index("Default")) - 1]):
            yield from ((re.findall(r"`(\w+)`", row[at - 1]), row[at]) for row in rows)


def spellings(value):
    if isinstance(value, bool | str):
        return [str(value).lower()]
    return [f"{value:,}", f"{value}", f"{value:g}", compact(value).lower()]


def test_the_tables_give_the_settings_and_defaults_of_the_code():
    rows, fields = list(settings_tables()), list(settings_in(Pipeline))
    assert {name for names, _ in rows for name in names} - set(dict(fields)) == set()
    wrong = {
        (name, field.default)
        for name, field in fields
        if isinstance(field.default, int | float | str)
        and field.default != ""
        and not any(
            re.search(rf"(?<![\w.]){re.escape(spelling)}(?![\w]|\.\d)", default.lower())
            for names, default in rows
            if name in names
            for spelling in spellings(field.default)
        )
    }
    assert wrong == set()


def test_every_command_and_option_is_named():
    (table,) = re.findall(r"^\| Command \|.*?\n\n", (REPOSITORY / "docs/operation.md").read_text(), re.M | re.S)
    for name, command in get_command(app).commands.items():
        (row,) = (row for row in table.splitlines() if re.match(rf"\|[^|]*`{name}[ `]", row))
        options = {word for parameter in command.params for word in parameter.opts if word.startswith("--")}
        assert {option for option in options - {"--config"} if option not in row} == set(), name


def test_everything_is_named():
    manual = "".join(page.read_text() for page in PAGES)
    settings = set(dict(settings_in(Pipeline))) - {"multimodal_sources"}  # Users write those under `sources`.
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
    assert bool(settings.sampling.bounded) == (page == "docs/sampling.md")
    assert bool(settings.exports.npy) == (page == "docs/outputs.md")


@pytest.mark.filterwarnings("ignore")
def test_the_python_examples_run(unscored, monkeypatch, capsys):
    unscored.write("a.jsonl", tiny.texts(5))
    monkeypatch.chdir(unscored.folder)
    for page in ("docs/architecture.md", "docs/outputs.md"):
        exec(blocks(page, "python")[0], {})
    assert unscored.current()["prefix"] in capsys.readouterr().out


def test_the_step_in_the_architecture_works_and_is_cleaned_and_planned(unscored, monkeypatch):
    monkeypatch.setattr(steps, "COLUMN_STEPS", list(steps.COLUMN_STEPS))
    unscored.write("a.jsonl", ["Quiet words.", "BUY IT NOW", "", "Half HALf"])
    unscored.build()
    code = blocks("docs/architecture.md", "python")[1]
    assert len(code.splitlines()) < 40
    exec(code, {})
    assert why_stale(unscored.look()) == ["the step 'shouting' was added"] and "curated_corpus" in plan(unscored.look())
    result = build_definitions(unscored.config).resolve_job_def(JOB).execute_in_process(partition_key="web")
    assert result.asset_materializations_for_node("curated_corpus")
    assert unscored.current()["dropped"] == {"empty": 1, "shouting": 1}
    assert "mostly capital letters" in (unscored.out / "report.html").read_text()
    unscored.clean()
    assert set(unscored.build("sampling.columns.capitals.max=0.3")) == {"indexing"} and unscored.current()["kept"] == 1


def test_the_commands_shown_run(unscored):
    unscored.write("a.jsonl", tiny.texts(4000))
    lines = [line for page in ("README.md", "docs/operation.md") for line in "".join(blocks(page, "sh")).splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(("data-pipeline ", "dagster "))]
    printed = "".join(unscored.command(*arguments, program=program) for program, *arguments in commands)
    assert "report.html" in printed and "a.jsonl, line" in printed and "RUN_SUCCESS" in printed


@pytest.mark.hub
def test_the_scorers_example_runs(capsys):
    exec(blocks("docs/scoring-engine.md", "python")[0], {})
    assert 5 < float(capsys.readouterr().out) < 500
