"""Obstacles and the floor, drawn to scale in the background. In 3-D they are translucent."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from flockwise.visualization.axes import deduplicate_label
from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.map_outline import UNIT_SQUARE, build_box_faces
from flockwise.visualization.primitives import compute_screen_basis
from flockwise.visualization.style import BROWN, DARK_GREY, LIGHT_GREY, SLATE, Style

# Snapping to pixels would erase walls that are thinner than one.
STYLE_2D: Style = {"facecolor": LIGHT_GREY, "linewidth": 0, "snap": False, "zorder": 1.6}
BUILDING_STYLE: Style = STYLE_2D | {"facecolor": SLATE}  # darker, since walls can be thin
BOX_STYLE_3D: Style = {
    "facecolor": to_rgba(DARK_GREY, 0.05),
    "edgecolor": to_rgba(DARK_GREY, 0.35),
    "zorder": 1.6,
}
SPHERE_STYLE_3D: Style = BOX_STYLE_3D | {"facecolor": to_rgba(DARK_GREY, 0.2)}
FLOOR_STYLE: Style = {"facecolor": to_rgba(BROWN, 0.15), "linewidth": 0, "zorder": 1.5}
EDGE_WIDTH = 0.6  # points
MAX_OUTLINED_OBSTACLES = 200  # the outlines of more would cover the view

CIRCLE_VERTEX_COUNT = 40


def draw_obstacles(axes: Axes, history: EpisodeHistory) -> None:
    """Draw the boxes and spheres of `history`, and extend the data limits of `axes` to them."""
    obstacle_count = len(history.boxes) + len(history.spheres)
    edge_width = EDGE_WIDTH if obstacle_count <= MAX_OUTLINED_OBSTACLES else 0
    faces, discs = build_box_faces(history.boxes), _build_sphere_discs(axes, history.spheres)
    for polygons, style_3d in ((faces, BOX_STYLE_3D), (discs, SPHERE_STYLE_3D)):
        if not len(polygons):
            continue
        label = deduplicate_label(axes, "obstacle")
        if history.is_3d:
            _draw_polygons_3d(axes, polygons, style_3d | {"label": label, "linewidth": edge_width})
        else:
            _draw_polygon_union(axes, polygons, history.building_bounds, label)


def draw_floor(axes: Any, history: EpisodeHistory) -> None:
    """Draw the floor of `history`, if any, behind everything else and across the current limits of `axes`."""
    if history.floor is None:
        return
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    corners = limits.mean(1) + np.ptp(limits, axis=1) * UNIT_SQUARE
    label = deduplicate_label(axes, "floor")
    plane = Poly3DCollection([np.insert(corners, 2, history.floor, axis=1)], label=label, **FLOOR_STYLE)
    axes.add_collection(plane, autolim=False)


def _draw_polygon_union(axes: Axes, polygons: np.ndarray, bounds: np.ndarray | None, label: str) -> None:
    """Draw `polygons` [k, vertices, 2] as one path, which has no seams. Any `bounds` limit its extent."""
    path = Path.make_compound_path_from_polys(polygons)
    style = STYLE_2D if bounds is None else BUILDING_STYLE
    axes.add_artist(PathPatch(path, label=label, **style))  # `add_patch` loops over the vertices in Python
    axes.update_datalim(polygons.reshape(-1, 2) if bounds is None else bounds)
    axes.autoscale_view()


def _draw_polygons_3d(axes: Any, polygons: np.ndarray, style: Style) -> None:
    had_data = axes.has_data()
    axes.add_collection(Poly3DCollection(polygons, **style), autolim=False)
    axes.auto_scale_xyz(*polygons.reshape(-1, 3).T, had_data=had_data)


def _build_sphere_discs(axes: Any, spheres: np.ndarray) -> np.ndarray:
    """Return polygons [discs, vertices, d]: the equator of each of `spheres` and, in 3-D, its silhouette."""
    dimensions = spheres.shape[1] - 1
    angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    planes = [np.eye(2, dimensions)]
    if dimensions == 3:
        planes.append(compute_screen_basis(axes))
    centres = spheres[:, None, :-1]
    radii = spheres[:, None, -1:]
    return np.concatenate([centres + radii * (circle @ plane) for plane in planes])
