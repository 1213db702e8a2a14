"""Charts of a comparison.

Each function takes a `table` with the columns `name`, `controller`, `cost` and `cost_ci95`, and the cost's
`unit`, which may be empty. It draws into `ax`, or into a new figure if that is None, and returns the figure.
"""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flockwise.visualization.axes import escape_label, format_cost_label, set_log_scale
from flockwise.visualization.panels import LEGEND_RIGHT, Panels
from flockwise.visualization.style import Palette, Style, get_dash_style

MARKERS = "osD^vP*X"

# In inches.
FIGURE_SIZE = (8, 4)
RANKING_WIDTH = 7
RANKING_MARGIN = 1
RANKING_ROW_HEIGHT = 0.3


def plot_ranking(table: pd.DataFrame, *, ax: Axes | None = None, unit: str = "") -> Figure:
    """Plot the cost of each row of `table` with its 95% interval, from top to bottom."""
    panels = Panels.get_or_create(ax, size=(RANKING_WIDTH, RANKING_MARGIN + RANKING_ROW_HEIGHT * len(table)))
    (axes,) = panels.axes
    labels = []
    for index, (rows, style, _) in enumerate(_iterate_series(table, axes)):
        point_style = {"color": style["color"], "marker": style["marker"], "linestyle": ""}
        axes.errorbar(rows["cost"], [-index] * len(rows), xerr=rows["cost_ci95"], **point_style)
        labels.append(style["label"])
    axes.set_yticks(range(0, -len(labels), -1), labels)
    has_intervals = table["cost_ci95"].notna().any()
    axes.set_xlabel(format_cost_label(unit) + (", with its 95% interval" if has_intervals else ""))
    _set_cost_scale(table, axes, "x")
    return panels.figure


def plot_message_sizes(table: pd.DataFrame, *, ax: Axes | None = None, unit: str = "") -> Figure:
    """Plot cost against the column `message_floats`. A row without a fixed size is a horizontal line."""
    panels = Panels.get_or_create(ax, size=FIGURE_SIZE)
    (axes,) = panels.axes
    for rows, style, reuse_count in _iterate_series(table, axes):
        if rows["message_floats"].isna().all():
            style |= get_dash_style(reuse_count) | {"marker": ""}
            axes.axhline(rows["cost"].iloc[0], **style)
        else:
            style["linestyle"] = ""
            axes.errorbar(rows["message_floats"], rows["cost"], rows["cost_ci95"], **style)
    axes.set(xlabel="floats that an agent sends in a step", ylabel=format_cost_label(unit))
    _set_cost_scale(table, axes, "y")
    panels.add_legend(LEGEND_RIGHT)
    return panels.figure


def plot_swarm_sizes(table: pd.DataFrame, *, ax: Axes | None = None, unit: str = "") -> Figure:
    """Plot cost against the column `agents`, with one curve for each name in `table`."""
    panels = Panels.get_or_create(ax, size=FIGURE_SIZE)
    (axes,) = panels.axes
    for rows, style, _ in _iterate_series(table, axes):
        axes.errorbar(rows["agents"], rows["cost"], rows["cost_ci95"], markersize=5, **style)
    axes.set(xlabel="agents", ylabel=format_cost_label(unit))
    set_log_scale(axes, "x")
    _set_cost_scale(table, axes, "y")
    panels.add_legend(LEGEND_RIGHT)
    return panels.figure


def _iterate_series(table: pd.DataFrame, axes: Axes) -> Iterator[tuple[pd.DataFrame, Style, int]]:
    """Yield the rows and the style of each name in `table`, and the number of earlier uses of its colour.

    Recipes with the same architecture share a colour and differ in their marker.
    """
    palette = Palette(axes)
    for name, rows in table.groupby("name", sort=False):
        style, reuse_count = palette.assign_style(rows["controller"].iloc[0])
        face_colour = "white" if reuse_count % 2 else style["color"]
        marker_style = {"marker": MARKERS[reuse_count % len(MARKERS)], "markerfacecolor": face_colour}
        yield rows, style | marker_style | {"label": escape_label(str(name))}, reuse_count


def _set_cost_scale(table: pd.DataFrame, axes: Axes, axis_name: str) -> None:
    """Make the axis `axis_name` logarithmic if every cost in `table` is positive."""
    if table["cost"].min() > 0:
        set_log_scale(axes, axis_name)
