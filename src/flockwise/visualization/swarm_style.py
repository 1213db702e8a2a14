"""The appearance of a swarm, shared by path plots, snapshots and animations.

A plot consists of layers, such as "agent" or "link". A layer's name is also its default legend label.
"""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.typing import ColorType

from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.marker_scaler import MarkerScaler
from flockwise.visualization.obstacles import draw_obstacles
from flockwise.visualization.style import BLACK, DARK_GREY, GREEN, GREY, ORANGE, SKY_BLUE, VERMILION, Style

MAX_DETAILED_AGENTS = 2000  # the goals and links of more would occlude the agents and the obstacles

BACKGROUND_LINK_STYLE: Style = {"color": SKY_BLUE, "alpha": 0.5, "zorder": 1.7}
LEGEND_ARROWHEAD_STYLE: Style = {"marker": ">", "markersize": 4, "markevery": slice(0)}
# On an agent that is drawn to scale, the heading is a white radius. The legend shows a disc with a notch.
INSET_HEADING_STYLE: Style = {
    "color": "white",
    "solid_capstyle": "butt",
    "snap": False,
    "marker": Path.wedge(20, 340),
    "markersize": 8,
    "markeredgewidth": 0,
    "markevery": slice(0),
}
HEADING_WIDTH = 0.16  # in agent diameters
FILLED_GOAL_COLOUR = to_rgba(GREEN, 0.3)

# In points. A marker's size is `MARKER_SCALE / sqrt(agents)`, clipped to these bounds.
MARKER_SCALE = 40
MIN_MARKER_SIZE = 1.3
MAX_MARKER_SIZE = 6.3
DENSE_MARKER_SCALE = 200  # lowers the minimum of to-scale markers where they would overlap


def create_layer_styles(history: EpisodeHistory, colour: str) -> dict[str, Style]:
    """Return the style of each layer, for the swarm of `history` drawn in `colour`."""
    size = float(np.clip(MARKER_SCALE / np.sqrt(history.agent_count), MIN_MARKER_SIZE, MAX_MARKER_SIZE))
    edge_width = min(1.0, 0.2 + size / 5)

    def create_marker_style(marker: str, scale: float, edge: str, face: ColorType, zorder: float) -> Style:
        shape = {"marker": marker, "markersize": scale * size, "markeredgewidth": edge_width}
        return shape | {"linestyle": "", "color": edge, "markerfacecolor": face, "zorder": zorder}

    styles: dict[str, Style] = {
        "agent": create_marker_style("o", 1, colour, colour, zorder=3) | {"markeredgewidth": 0},
        "not yet started": create_marker_style("o", 1.1, colour, "white", zorder=2.8),
        "dropped out": create_marker_style("x", 1.3, BLACK, "none", zorder=2.8),
        "target position": create_marker_style("s", 1.8, DARK_GREY, "none", zorder=2.6),
        "goal": create_marker_style("o", 1.6, GREEN, "none", zorder=2.6),
        "arrived": create_marker_style("o", 1, GREEN, GREEN, zorder=2.9) | {"markeredgewidth": 0},
        "covered goal": create_marker_style("o", 1.6, GREEN, FILLED_GOAL_COLOUR, zorder=2.6),
        "reached goal": create_marker_style("o", 1.6, GREEN, FILLED_GOAL_COLOUR, zorder=2.6),
        "yielding": create_marker_style("o", 1, ORANGE, ORANGE, zorder=3.1) | {"markeredgewidth": 0},
        "heading": {"color": colour, "markerfacecolor": colour, "linewidth": 1.2, "zorder": 4.5},
        "route": {"color": colour, "linewidth": 0.9, "alpha": 0.35, "zorder": 1.9},
        "way to goal": {"color": colour, "linewidth": 0.6, "alpha": 0.25, "zorder": 1.9},
        "near miss": create_marker_style("o", 2.6, VERMILION, "none", zorder=5),
        "link": {"color": GREY, "linewidth": 0.8 * edge_width, "zorder": 2},
        "velocity": {"color": BLACK, "linewidth": 0.8, "zorder": 4} | LEGEND_ARROWHEAD_STYLE,
    }
    if history.has_landmarks:
        styles["link"] |= BACKGROUND_LINK_STYLE
        styles["heading"] |= INSET_HEADING_STYLE
    return styles


def can_show_details(history: EpisodeHistory) -> bool:
    """Return whether the links and target positions of `history` can be drawn without occluding the rest."""
    return not history.has_landmarks or history.agent_count <= MAX_DETAILED_AGENTS


def add_landmarks(axes: Axes, history: EpisodeHistory, lines: Mapping[str, Line2D]) -> None:
    """Draw the obstacles of `history`, and size the markers of `lines`, keyed by layer, to the same scale."""
    if not history.has_landmarks:
        return
    draw_obstacles(axes, history)
    diameters = {lines[layer]: metres for layer, metres in history.marker_diameters.items() if layer in lines}
    if diameters:
        min_size = min(MIN_MARKER_SIZE, DENSE_MARKER_SCALE / math.sqrt(history.agent_count))
        widths = (
            {lines["heading"]: HEADING_WIDTH * history.scenario.safe_distance} if "heading" in lines else {}
        )
        axes.add_artist(MarkerScaler(diameters, widths, min_size))
