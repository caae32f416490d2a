import nbformat
from nbclient import NotebookClient

from data_pipeline_tests import tiny
from data_pipeline_tests.project import REPOSITORY


def test_the_notebook_on_scores_runs(project, monkeypatch):
    project.write("a.jsonl", tiny.texts(40))
    project.build()
    monkeypatch.setenv("DATA_PIPELINE_CONFIG", str(project.config))
    notebook = nbformat.read(REPOSITORY / "notebooks/explore_scores.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120).execute(cwd=project.folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "".join(output.get("text", "") for output in outputs).count("--- a.jsonl, row") == 3
