import re

import nbformat
from nbclient import NotebookClient
from support import ROOT


def test_the_example_notebook_runs_and_shows_its_model_on_the_leaderboard(tmp_path, monkeypatch):
    for variable in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.output_type for output in outputs] == ["execute_result"] * 4
    tables = [output.data["text/html"] for output in outputs]
    leaderboard = tables[2][tables[2].index("Mean rank") :].partition("</table>")[0]
    assert re.findall(r">(Regression|linear|mean)<", leaderboard) == ["Regression", "linear", "mean"]
