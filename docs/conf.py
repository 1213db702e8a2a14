"""Sphinx configuration for `make docs`.

The source directory is the repository root, so relative links resolve as they do on GitHub.
"""

import sys
from importlib.metadata import version as get_version
from pathlib import Path

from sphinx.application import Sphinx

DOCS_DIRECTORY = Path(__file__).parent
sys.path.append(str(DOCS_DIRECTORY / "_extensions"))

project = "flockwise"
release = get_version(project)
extensions = ["myst_nb", "sphinx.ext.napoleon", "api_reference", "svg_math"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.rst", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build", "mlruns", "outputs"]  # large directories that Sphinx need not scan
templates_path = [str(DOCS_DIRECTORY / "_templates")]

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # `make notebooks` stores the outputs

default_role = "code"
add_module_names = False
maximum_signature_line_length = 90
napoleon_numpy_docstring = False
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "svg"
html_copy_source = False
html_show_copyright = False

SIDEBAR_SECTIONS = {
    "Manual": [
        "docs/problem",
        "docs/navigation",
        "docs/maps",
        "docs/assignment",
        "docs/guard",
        "docs/training",
        "docs/extending",
        "docs/robot",
    ],
    "Measurements": ["docs/results", "docs/speed"],
    "Notebooks": ["notebooks/*"],
    "Reference": ["docs/reference", "docs/api/index", "docs/code", "CHANGELOG"],
}


def append_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    """Append `SIDEBAR_SECTIONS` to the README. GitHub would show them as code if they were in the file."""
    if docname == root_doc:
        for caption, pages in SIDEBAR_SECTIONS.items():
            source[0] += "\n".join(
                ["\n```{toctree}", f":caption: {caption}", ":glob:", ":hidden:", *pages, "```\n"]
            )


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("source-read", append_toctrees)
