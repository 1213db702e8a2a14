"""The plot of cost over time."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flockwise.runtime.errors import FlockwiseError
from flockwise.visualization.axes import TIME_LABEL, escape_label, format_cost_label, set_log_scale
from flockwise.visualization.panels import LEGEND_RIGHT, Panels
from flockwise.visualization.style import Palette, get_dash_style, get_point_style

if TYPE_CHECKING:
    from flockwise.simulation.evaluation import Evaluation

MAX_COST_RATIO = 1e5  # the highest visible cost divided by the lowest
MARGIN_FACTOR = 1.5


def plot_costs(
    evaluations: Iterable["Evaluation"], *, ax: Axes | None = None, labels: Sequence[str] | None = None
) -> Figure:
    """Plot each controller's cost at each step, averaged over its episodes.

    The cost axis is logarithmic, unless a cost is negative or none is positive.

    Args:
        evaluations: Results of `evaluate`, one for each curve.
        ax: The 2-D axes to draw into. By default a new figure is created.
        labels: One legend label for each evaluation. By default, the controllers' names.

    Returns:
        The new figure, or the figure of `ax`.

    Raises:
        FlockwiseError: If `labels` and `evaluations` differ in length, or `ax` is not 2-D axes.
    """
    evaluations = list(evaluations)
    if labels is None:
        labels = [evaluation.controller for evaluation in evaluations]
    if isinstance(labels, str) or len(labels) != len(evaluations):
        raise FlockwiseError(
            f"labels={labels!r} must be a list of length {len(evaluations)}, one for each evaluation"
        )
    panels = Panels.get_or_create(ax)
    (axes,) = panels.axes
    palette = Palette(axes)
    units = {evaluation.scenario.cost_unit for evaluation in evaluations}
    for evaluation, label in zip(evaluations, labels, strict=True):
        scenario = evaluation.scenario
        costs = evaluation.cost_over_time
        if len(units) > 1 and scenario.cost_unit:
            label = f"{label} ({scenario.cost_unit})"
        style, reuse_count = palette.assign_style(evaluation.controller)
        style |= get_dash_style(reuse_count) | get_point_style(len(costs))
        axes.plot(scenario.sample_time * np.arange(len(costs)), costs, label=escape_label(label), **style)
    axes.set(xlabel=TIME_LABEL, ylabel=format_cost_label(units.pop() if len(units) == 1 else ""))
    _set_cost_scale(axes)
    panels.add_legend(LEGEND_RIGHT)
    return panels.figure


def _set_cost_scale(axes: Axes) -> None:
    """Make the y axis of `axes` logarithmic if its data has a positive value and no negative one."""
    min_cost, max_cost = axes.dataLim.intervaly
    if min_cost < 0 or max_cost <= 0:
        return
    low = max(axes.dataLim.minposy / MARGIN_FACTOR, max_cost / MAX_COST_RATIO)
    axes.set_ylim(low, max_cost * MARGIN_FACTOR)
    set_log_scale(axes, "y")
