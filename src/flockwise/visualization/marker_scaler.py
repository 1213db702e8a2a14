"""Markers whose size is specified in metres instead of points."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.proj3d import proj_transform

from flockwise.visualization.primitives import compute_screen_basis


class MarkerScaler(Artist):
    """An invisible artist that resizes markers at draw time, when the scale of the axes is known.

    `diameters` maps lines to their marker diameters, and `widths` to their line widths, both in metres.
    `min_size` is a lower bound on the diameters, in points.
    """

    zorder = 0

    def __init__(self, diameters: dict[Line2D, float], widths: dict[Line2D, float], min_size: float) -> None:
        super().__init__()
        self._diameters = diameters
        self._widths = widths
        self._min_size = min_size
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        """Set the marker sizes and line widths for the resolution of `renderer`."""
        points_per_metre = _compute_pixels_per_metre(self.axes) / np.asarray(renderer.points_to_pixels(1))
        # The lower bound scales all markers equally, so that a ring stays larger than the agent inside it.
        min_points_per_metre = self._min_size / min(self._diameters.values())
        for line, diameter in self._diameters.items():
            line.set_markersize(diameter * max(min_points_per_metre, float(points_per_metre)))
        for line, width in self._widths.items():
            line.set_linewidth(width * float(points_per_metre))


def _compute_pixels_per_metre(axes: Any) -> float:
    """Return the scale of `axes`. In 3-D it is measured at the centre of the view."""
    endpoints = np.array([[0, 0], [1, 0]])
    if axes.name == "3d":
        centre = np.mean([axes.get_xlim(), axes.get_ylim(), axes.get_zlim()], 1)
        right, _ = compute_screen_basis(axes)
        x, y, z = np.transpose([centre, centre + right])
        endpoints = np.transpose(proj_transform(x, y, z, axes.get_proj())[:2])
    start, end = axes.transData.transform(endpoints)
    return float(np.linalg.norm(end - start))
