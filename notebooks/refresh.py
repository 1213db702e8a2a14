"""Execute the notebooks given as arguments, by default all, and store their outputs: `make notebooks`."""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from PIL import Image

PNG_MIME_TYPE = "image/png"
PALETTE_SIZE = 128  # sufficient for a plot, at a third of the file size


def refresh_notebook(path: Path, working_directory: Path) -> None:
    """Execute the notebook at `path` in `working_directory`, and overwrite it with the cleaned result."""
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": working_directory}}
    NotebookClient(notebook, record_timing=False, resources=resources).execute()
    clean_outputs(notebook)
    nbformat.write(notebook, path)


def clean_outputs(notebook: NotebookNode) -> None:
    """Compress the images in `notebook`, and remove its logs and warnings, which contain local paths."""
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec}
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        cell.outputs = [output for output in cell.outputs if _is_result(output)]
        for output in cell.outputs:
            if PNG_MIME_TYPE in output.data:
                output.data[PNG_MIME_TYPE] = _quantize_png(output.data[PNG_MIME_TYPE])


def _is_result(output: NotebookNode) -> bool:
    return output.output_type == "execute_result" or PNG_MIME_TYPE in output.get("data", {})


def _quantize_png(base64_png: str) -> str:
    image = Image.open(io.BytesIO(base64.b64decode(base64_png))).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(buffer, "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def main() -> None:
    """Refresh each notebook in a temporary directory, so that it neither reuses nor adds MLflow runs."""
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        print(f"Running {path.name}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            refresh_notebook(path, Path(directory))


if __name__ == "__main__":
    main()
