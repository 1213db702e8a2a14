"""Points, curves and arrows in 2-D or 3-D.

Each layer of a plot is a single matplotlib line whose segments are separated by NaN. That renders far faster
than a collection, and has the same interface in 2-D and 3-D.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from flockwise.visualization.style import Style

MAX_HEAD_FRACTION = 0.35  # of an arrow's length
HEAD_SLOPE = 0.45  # an arrowhead's half-width divided by its length


def draw_line(axes: Axes, points: np.ndarray, style: Style, label: str = "") -> Line2D:
    """Draw `points` [n, d] in `axes`, as a line or as markers depending on `style`."""
    (line,) = axes.plot(*points.T, label=label, **style)
    return line


def set_line_points(line: Any, points: np.ndarray) -> None:
    """Replace the data of a 2-D or 3-D `line` by `points` [n, d]."""
    if points.shape[1] == 3:
        line.set_data_3d(*points.T)
    else:
        line.set_data(*points.T)


def mask_vectors(vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `vectors` [..., d] with NaN, which matplotlib skips, wherever `mask` [...] is false."""
    return np.where(mask[..., None], vectors, np.nan)


def join_curves(curves: np.ndarray) -> np.ndarray:
    """Flatten `curves` [curves, points, d] into [n, d], with a row of NaN after each curve."""
    curve_count, _, dimensions = curves.shape
    separators = np.full((curve_count, 1, dimensions), np.nan)
    return np.concatenate([curves, separators], 1).reshape(-1, dimensions)


def build_arrows(axes: Axes, tails: np.ndarray, vectors: np.ndarray, max_head_length: float) -> np.ndarray:
    """Return polylines [n, 5, d] for `vectors` [n, d] at `tails`, with heads parallel to the screen.

    The vertices of each are the tail, the tip, one head corner, the tip and the other head corner.
    """
    tips = tails + vectors
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    heads = vectors * max_head_length / np.maximum(lengths, max_head_length / MAX_HEAD_FRACTION)
    offsets = HEAD_SLOPE * _compute_screen_normals(axes, heads)
    return np.stack([tails, tips, tips - heads + offsets, tips, tips - heads - offsets], 1)


def compute_screen_basis(axes: Any) -> np.ndarray:
    """Return the unit vectors [2, 3] that point right and up on the screen of the 3-D `axes`."""
    azimuth = np.radians(axes.azim)
    right = np.array([[-np.sin(azimuth), np.cos(azimuth), 0]])
    return np.concatenate([right, _compute_screen_normals(axes, right)])


def _compute_screen_normals(axes: Any, vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` [n, d] projected onto the screen of `axes` and rotated by 90° within it."""
    if vectors.shape[1] == 2:
        return np.stack([-vectors[:, 1], vectors[:, 0]], 1)
    elevation, azimuth = np.radians([axes.elev, axes.azim])
    horizontal = np.cos(elevation)
    return np.cross([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], vectors)
