import re

import nbformat
from nbclient import NotebookClient

from data_pipeline.stages.chain import publish_blend
from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY


def run_notebook(name, project, monkeypatch, edit=str):
    """Returns what it printed, having checked that it plots."""
    monkeypatch.setenv("DATA_PIPELINE_CONFIG", str(project.config))
    notebook = nbformat.read(REPOSITORY / "notebooks" / name, as_version=4)
    for cell in notebook.cells:
        cell.source = edit(cell.source)
    NotebookClient(notebook, timeout=120).execute(cwd=project.folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    return "".join(output.get("text", "") for output in outputs)


def test_the_notebook_on_scores_runs(project, monkeypatch):
    project.write("a.jsonl", tiny.texts(40))
    project.build()
    assert run_notebook("explore_scores.ipynb", project, monkeypatch).count("--- a.jsonl, row") == 3


def test_the_notebook_on_training_lowers_the_loss(unscored, monkeypatch):
    unscored.write("a.jsonl", tiny.texts(100))
    unscored.build()
    publish_blend(unscored.settings())
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    printed = run_notebook(
        "train_tiny_model.ipynb", unscored, monkeypatch, lambda source: source.replace("STEPS = 200", "STEPS = 60")
    )
    losses = [float(loss) for loss in re.findall(r"validation loss ([\d.]+)", printed)]
    assert len(losses) == 5 and losses == sorted(losses, reverse=True) and losses[-1] < losses[0] - 1
    assert "The resumed loader gives the same batch: True" in printed
