"""The notebooks run from top to bottom, on data that they make."""

from importlib.util import find_spec
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_there_are_five():
    assert len(NOTEBOOKS) == 5


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs_and_draws(path, tmp_path):
    pytest.importorskip("ipykernel")
    if "backend" in path.stem:
        for library in ("sklearn", "xeofs", "pydmd"):
            if find_spec(library) is None:
                pytest.skip(f"needs {library}")
    notebook = nbformat.read(path, as_version=4)
    assert not outputs_of(notebook), "notebooks are stored without outputs"
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)
    outputs = outputs_of(notebook)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning:" in output.get("text", "")]
    assert not list(tmp_path.iterdir())
