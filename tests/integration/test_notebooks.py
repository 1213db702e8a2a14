"""The notebooks: their stored outputs, the equations that they cite, and their execution at a small size."""

import re

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.xdist_group("notebooks")

NOTEBOOK_PATHS = sorted(REPOSITORY_ROOT.glob("notebooks/*.ipynb"))
SIZE_OVERRIDES = "AGENTS, STEPS, EPISODES, EPOCHS, UPDATES, LARGE = 10, 4, 2, 1, 2, 30"
# For speed, this disables garbage collection, and the plots that a run saves but no notebook displays.
SETUP_CELL = """
import gc, os, unittest.mock
gc.disable()
os.chdir({directory!r})
unittest.mock.patch("flockwise.tracking.results.create_policy_figures", return_value={{}}).start()
%reset -f
"""
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)


@parametrize_notebooks
def test_stored_notebook_has_outputs_without_local_paths(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)), "run make notebooks"
    outputs = [output.data for cell in cells for output in cell.outputs]
    assert sum("image/png" in output for output in outputs) >= 2
    assert not re.search(r"(?<![\w<])/\w+/|\w:\\", " ".join(output["text/plain"] for output in outputs))
    assert path.stat().st_size < 500_000


def test_lab_notebook_has_heading_for_every_question():
    numbers = re.findall(r"## Question (\d\.\d)", NOTEBOOK_PATHS[0].read_text(encoding="utf-8"))
    assert numbers == ["2.1", "2.2", "2.3", "2.4", "3.1", "4.1", "4.2", "4.3", "5.1", "5.2"]


def test_manual_defines_every_cited_equation():
    defined = re.findall(
        r"\\qquad \((\d+)\)", (REPOSITORY_ROOT / "docs/problem.md").read_text(encoding="utf-8")
    )
    paths = [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md"), *NOTEBOOK_PATHS]
    text = " ".join(path.read_text(encoding="utf-8") for path in paths)
    cited = set(re.findall(r" \((1[2-9]|2\d|3[01])\)", text))
    assert cited - set(defined) == {"20"}  # the density, which a table defines


@pytest.fixture(scope="module")
def kernel_manager():
    """One kernel for all notebooks, since each new kernel takes seconds to import the libraries."""
    manager = AsyncKernelManager()
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@parametrize_notebooks
def test_notebook_executes_and_displays_figures(store, kernel_manager, tmp_path, path):
    notebook = nbformat.read(path, 4)
    (parameters_cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    parameters_cell.source += f"\n{SIZE_OVERRIDES}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP_CELL.format(directory=str(tmp_path))))
    client = NotebookClient(notebook, kernel_manager, timeout=200)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
