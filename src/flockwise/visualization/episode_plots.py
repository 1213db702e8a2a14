"""Plots of the velocities and paths in one episode."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from flockwise.checkpoints.trajectory import Trajectory
from flockwise.visualization.axes import (
    AXIS_NAMES,
    TIME_LABEL,
    deduplicate_label,
    escape_label,
    fit_view,
    set_axis_labels,
    set_view_limits,
)
from flockwise.visualization.figure_sizes import compute_building_figure_size
from flockwise.visualization.history import EpisodeHistory, get_link_endpoints
from flockwise.visualization.layers import build_heading_lines, select_marker_points, select_reached_goals
from flockwise.visualization.obstacles import draw_floor
from flockwise.visualization.panels import FIGURE_SIZE_3D, LEGEND_ABOVE, Panels
from flockwise.visualization.primitives import draw_line, join_curves, mask_vectors
from flockwise.visualization.style import BLACK, LIGHT_GREY, Palette, Style, get_dash_style, get_point_style
from flockwise.visualization.swarm_style import add_landmarks, can_show_details, create_layer_styles

MAX_VELOCITY_CURVES = 10
MAX_PATHS = 300
MARGIN_FRACTION_3D = 0.025  # on each side

# In inches.
VELOCITY_FIGURE_SIZES = {2: (7, 3.6), 3: (9, 3.6)}  # by number of dimensions
PATH_FIGURE_SIZE = (7, 4.4)
MAP_FIGURE_SIZE = (7, 7)

NOT_ALIVE_STYLE: Style = {"color": LIGHT_GREY, "linewidth": 0.8, "linestyle": (0, (3, 2)), "zorder": 1.8}
TARGET_STYLE: Style = {"color": BLACK, "linestyle": ":", "zorder": 2.5}


def plot_velocities(
    trajectory: Trajectory, episode: int = 0, *, ax: Iterable[Axes] | None = None, label: str | None = None
) -> Figure:
    """Plot the velocities of up to ten agents over time, in m/s, and the task's target velocity if any.

    Args:
        trajectory: A result of `simulate`.
        episode: The index of the episode in `trajectory`.
        ax: The 2-D axes to draw into, one for each spatial dimension. By default a new figure is created.
        label: The legend label. By default, the controller's name.

    Returns:
        The new figure, or the figure of `ax`.

    Raises:
        FlockwiseError: If `episode` is out of range, or `ax` has the wrong number or type of axes.
    """
    return draw_velocities(EpisodeHistory(trajectory, episode), ax, label)


def plot_paths(
    trajectory: Trajectory, episode: int = 0, *, ax: Axes | None = None, label: str | None = None
) -> Figure:
    """Plot the agents' paths in metres, their links at the last step, and any targets and obstacles.

    Paths are drawn for up to 300 agents, and final positions for all. If the task replaces each goal on
    arrival, the plot also shows the goals that those agents reached.

    Args:
        trajectory: A result of `simulate`.
        episode: The index of the episode in `trajectory`.
        ax: The axes to draw into, with `projection="3d"` for a 3-D scenario. By default a new figure is
            created.
        label: The legend label. By default, the controller's name.

    Returns:
        The new figure, or the figure of `ax`.

    Raises:
        FlockwiseError: If `episode` is out of range, or `ax` does not match the scenario's dimensions.
    """
    return draw_paths(EpisodeHistory(trajectory, episode), ax, label)


def plot_episode(trajectory: Trajectory) -> dict[str, Figure]:
    """Return the "velocities" figure of the first episode of `trajectory`, and "paths" if agents move."""
    history = EpisodeHistory(trajectory)
    figures = {"velocities": draw_velocities(history)}
    if history.has_motion:
        figures["paths"] = draw_paths(history)
    return figures


def draw_velocities(
    history: EpisodeHistory, ax: Iterable[Axes] | None = None, label: str | None = None
) -> Figure:
    """Draw the figure of `plot_velocities` from an existing `history`."""
    panels = Panels.get_or_create(ax, history.dimensions, VELOCITY_FIGURE_SIZES[history.dimensions])
    legend_axes = panels.axes[0]
    agent_indices = history.subsample_agents(MAX_VELOCITY_CURVES)
    velocities = history.velocities[:, agent_indices]
    alive = history.alive[:, agent_indices]
    name = escape_label(history.controller if label is None else label)
    if len(agent_indices) < history.agent_count:
        name += f", {len(agent_indices)} of {history.agent_count:,} agents"
    live_style: Style = _assign_curve_style(legend_axes, history) | {"alpha": 0.6}
    layers = [(mask_vectors(velocities, alive), live_style, name)]
    if not alive.all():
        segments = _select_not_alive_segments(velocities, alive)
        layers.append((segments, NOT_ALIVE_STYLE, deduplicate_label(legend_axes, "not alive")))
    if "velocities" in history.targets:
        targets = history.get_targets("velocities", agent_indices)
        target_style: Style = TARGET_STYLE | {"linewidth": 2 if targets.shape[1] == 1 else 1}
        layers.append((targets, target_style, deduplicate_label(legend_axes, "target velocity")))
    point_style = get_point_style(history.step_count)
    for dimension, axes in enumerate(panels.axes):
        for values, style, text in layers:
            lines = axes.plot(history.times, values[..., dimension], **style, **point_style)
            lines[0].set_label(text)
        axes.set(xlabel=TIME_LABEL, ylabel=f"velocity along {AXIS_NAMES[dimension]} (m/s)")
    panels.add_legend(LEGEND_ABOVE, column_count=len(layers))
    return panels.figure


def draw_paths(history: EpisodeHistory, ax: Axes | None = None, label: str | None = None) -> Figure:
    """Draw the figure of `plot_paths` from an existing `history`."""
    size_2d = compute_building_figure_size(history) or (
        MAP_FIGURE_SIZE if history.has_landmarks else PATH_FIGURE_SIZE
    )
    panels = Panels.get_or_create(ax, size=FIGURE_SIZE_3D if history.is_3d else size_2d, is_3d=history.is_3d)
    (axes,) = panels.axes
    name = escape_label(history.controller if label is None else label)
    curve_style = _assign_curve_style(axes, history)
    agent_indices = history.subsample_agents(MAX_PATHS)
    if history.has_motion:
        paths = history.positions[:, agent_indices]
        alive = history.alive[:, agent_indices]
        _draw_curves(axes, mask_vectors(paths, alive), curve_style | {"alpha": 0.45}, f"{name}, paths")
        _draw_curves(axes, _select_not_alive_segments(paths, alive), NOT_ALIVE_STYLE, "path while not alive")
    lines = _draw_final_state(axes, history, curve_style["color"], name)
    if "positions" in history.targets and history.goal_counts is None and can_show_details(history):
        targets = history.get_targets("positions", agent_indices)
        if (np.abs(np.diff(targets, axis=0)) > 0).any():  # false for NaN, unlike !=
            _draw_curves(axes, targets, TARGET_STYLE | {"linewidth": 0.7, "alpha": 0.6}, "target path")
    add_landmarks(axes, history, lines)
    set_axis_labels(axes, history.dimensions, "(m)")
    _set_equal_aspect(axes, history)
    draw_floor(axes, history)
    panels.add_legend(LEGEND_ABOVE, column_count=3)
    return panels.figure


def _draw_curves(axes: Axes, curves: np.ndarray, style: Style, label: str) -> None:
    """Draw `curves` [steps, agents, d] as a single line, unless all their points are NaN."""
    if np.isfinite(curves).any():
        draw_line(axes, join_curves(curves.swapaxes(0, 1)), style, deduplicate_label(axes, label))


def _draw_final_state(axes: Axes, history: EpisodeHistory, colour: str, name: str) -> dict[str, Line2D]:
    """Draw the agents, links and targets at the last step, and return the line of each non-empty layer."""
    layers = select_marker_points(history, -1)
    if can_show_details(history):
        layers["link"] = join_curves(get_link_endpoints(history.state))
        if history.headings is not None:
            layers["heading"] = build_heading_lines(history, -1)
        if history.goal_counts is not None:
            layers["reached goal"] = select_reached_goals(history, history.subsample_agents(MAX_PATHS))
    styles = create_layer_styles(history, colour)
    labels = {"agent": f"{name}, last positions", "link": "last links"}
    return {
        layer: draw_line(axes, points, styles[layer], deduplicate_label(axes, labels.get(layer, layer)))
        for layer, points in layers.items()
        if np.isfinite(points).any()
    }


def _assign_curve_style(axes: Axes, history: EpisodeHistory) -> Style:
    style, reuse_count = Palette(axes).assign_style(history.controller)
    return {"color": style["color"], "linewidth": 1} | get_dash_style(reuse_count)


def _select_not_alive_segments(curves: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """Mask `curves` [steps, agents, d] where `alive`, except for one step that joins each live segment."""
    mask = ~alive
    mask[1:] |= ~alive[:-1]
    mask[:-1] |= ~alive[1:]
    return mask_vectors(curves, mask)


def _set_equal_aspect(axes: Any, history: EpisodeHistory) -> None:
    """Fit the limits of `axes` to its data, with equal scales on all axes."""
    if (bounds := history.building_bounds) is not None:
        set_view_limits(axes, bounds.mean(0), np.ptp(bounds, axis=0) / 2)
        axes.grid(False)
        return
    if not history.is_3d:
        # matplotlib does not support adjustable="datalim" on shared axes.
        is_shared = len(axes.get_shared_x_axes().get_siblings(axes)) > 1
        axes.set_aspect("equal", adjustable="box" if is_shared else "datalim")
        return
    low, high = np.transpose(
        [axes.xy_dataLim.intervalx, axes.xy_dataLim.intervaly, axes.zz_dataLim.intervalx]
    )
    padding = MARGIN_FRACTION_3D * (high - low) + history.scenario.safe_distance
    set_view_limits(axes, *fit_view(low - padding, high + padding, history.floor))
