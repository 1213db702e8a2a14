"""Colours and line styles, based on the colour-blind-safe Okabe-Ito palette."""

from collections import Counter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.container import ErrorbarContainer
from matplotlib.lines import Line2D

type Style = dict[str, Any]
"""Keyword arguments for a matplotlib artist."""

BLACK = "#000000"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
GREEN = "#009E73"
YELLOW = "#C9B800"
BLUE = "#0072B2"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
BROWN = "#6B4C2A"
DARK_RED = "#882255"
DARK_GREEN = "#1B5E20"
INDIGO = "#5B5FC7"
NAVY = "#1A237E"
SLATE = "#8794A1"
DARK_GREY = "#555555"
GREY = "#8A8A8A"
LIGHT_GREY = "#B4B4B4"
PALE_GREY = "#EBEBEB"

CLASSICAL_COLOURS = {
    "centralized": BLACK,
    "flooding": GREEN,
    "consensus": ORANGE,
    "reading_consensus": DARK_RED,
    "averaging": PURPLE,
    "local": GREY,
    "direct": INDIGO,
}
POLICY_COLOURS = {
    "gated": NAVY,
    "gnn": VERMILION,
    "grnn": SKY_BLUE,
    "aggregation": YELLOW,
    "filter": BROWN,
    "conv": DARK_GREEN,
    "adaptive": BLUE,
}
FALLBACK_COLOURS = ("#4B2991", "#EE3377", "#00B8B0", "#7FA31B", "#A66BFF", "#37474F")

# Segment length and gap length, in line widths.
DOT_PATTERN = (1, 1.5)
DASH_PATTERN = (5, 1.5)


class Palette:
    """Assigns colours to the controllers in `axes`, accounting for the lines already in its legend."""

    def __init__(self, axes: Axes) -> None:
        self._use_counts: Counter[str] = Counter()
        self._colours = CLASSICAL_COLOURS | POLICY_COLOURS
        for handle in axes.get_legend_handles_labels()[0]:
            line = handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle
            if isinstance(line, Line2D):
                self._use_counts[to_hex(line.get_color()).upper()] += 1

    def assign_style(self, label: str) -> tuple[Style, int]:
        """Return the style of the controller `label`, and the number of earlier uses of its colour."""
        least_used = min(FALLBACK_COLOURS, key=lambda colour: self._use_counts[colour])
        colour = self._colours.setdefault(_get_controller_name(label), least_used)
        reuse_count = self._use_counts[colour]
        self._use_counts[colour] += 1
        return get_line_style(label) | {"color": colour}, reuse_count


def get_line_style(label: str) -> Style:
    """Return the line style of the controller `label`: dashed if it is classical, and otherwise solid."""
    name = _get_controller_name(label)
    if name in CLASSICAL_COLOURS:
        return {"color": CLASSICAL_COLOURS[name], "linestyle": "--", "linewidth": 1.3}
    return {"color": POLICY_COLOURS.get(name, FALLBACK_COLOURS[0]), "linestyle": "-", "linewidth": 2}


def get_dash_style(reuse_count: int) -> Style:
    """Return a dash pattern that distinguishes a line from `reuse_count` earlier lines of its colour."""
    if reuse_count == 0:
        return {}
    if reuse_count == 1:
        return {"linestyle": ":"}
    return {"linestyle": (0, DASH_PATTERN + DOT_PATTERN * (reuse_count - 1))}


def get_point_style(point_count: int) -> Style:
    """Return a dot marker if `point_count` is 1, since a line through a single point is invisible."""
    return {"marker": "."} if point_count == 1 else {}


def _get_controller_name(label: str) -> str:
    return label.partition(" ")[0]
