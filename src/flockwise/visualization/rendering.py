"""Rendering of figures to PNG, PDF and SVG."""

import io
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import stage_file
from flockwise.runtime.provenance import GENERATOR_MARKER
from flockwise.visualization.rc_params import DEFAULT_STYLE, SELECTABLE_TEXT

SUPPORTED_SUFFIXES = (".png", ".pdf", ".svg")


class SelectableTextFigure(Figure):
    """A figure that saves its text as text, not as outlines, in PDF and SVG files."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Call `Figure.savefig`, with the font settings overridden if `fname` is a path or a file object."""
        is_file = isinstance(fname, str | os.PathLike) or hasattr(fname, "write")
        # PdfPages embeds its fonts later, under the user's rcParams, and its pages must use the same type.
        with SELECTABLE_TEXT if is_file else nullcontext():
            super().savefig(fname, **options)


def render_png(figure: Figure) -> bytes:
    """Return `figure` encoded as PNG, independently of the user's `rcParams`."""
    buffer = io.BytesIO()
    with DEFAULT_STYLE:
        # `savefig` would draw a figure with a layout engine twice.
        FigureCanvasAgg(figure).print_png(buffer, metadata={"Creator": GENERATOR_MARKER})
    return buffer.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    """Save a matplotlib figure, with selectable text in PDF and SVG files.

    The write is atomic: if it fails, an existing file is unchanged.

    Args:
        figure: Any matplotlib figure.
        path: The output file. Its suffix selects the format: `.png`, `.pdf` or `.svg`.

    Raises:
        FlockwiseError: If the suffix is unsupported, or `path` is not writable or is an existing file that
            flockwise did not write.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SUPPORTED_SUFFIXES:
        raise FlockwiseError(f"cannot save a figure as '{path}'; use .png, .pdf or .svg")
    with stage_file(path) as temporary_path, SELECTABLE_TEXT:
        figure.savefig(
            temporary_path, format=suffix.removeprefix("."), metadata={"Creator": GENERATOR_MARKER}
        )
