"""Square plots for MLflow's image thumbnails, which scale the longer side of an image to 256 px."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flockwise.checkpoints.trajectory import Trajectory
from flockwise.visualization.axes import AXIS_NAMES
from flockwise.visualization.cost_plot import plot_costs
from flockwise.visualization.episode_plots import draw_paths, draw_velocities
from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.panels import LEGEND_ABOVE, Panels, create_figure

if TYPE_CHECKING:
    from flockwise.simulation.evaluation import Evaluation

FIGURE_SIZE = (3, 3)  # inches; at 256 px, 10 pt text is 12 px high
DPI = 240  # for the enlarged image
WIDTH_FRACTION_3D = 0.88  # the layout engine does not reserve space for the z label
LEGEND_SPACING = {"handlelength": 1.4, "handletextpad": 0.4, "columnspacing": 0.8, "labelspacing": 0.15}


def draw_thumbnails(trajectory: Trajectory, evaluations: Sequence["Evaluation"] = ()) -> dict[str, Figure]:
    """Return the first episode's "velocities", its "paths" if agents move, and the evaluations' "cost"."""
    history = EpisodeHistory(trajectory)
    figures = {"velocities": _draw_velocity_thumbnail(history)}
    if history.has_motion:
        (axes,) = _create_axes(is_3d=history.is_3d)
        figures["paths"] = draw_paths(history, axes)
    if evaluations:
        (axes,) = _create_axes()
        figures["cost"] = plot_costs(evaluations, ax=axes)
    for figure in figures.values():
        _move_legend_above(figure)
    return figures


def _create_axes(row_count: int = 1, *, is_3d: bool = False) -> Sequence[Axes]:
    figure, axes = create_figure(row_count, FIGURE_SIZE, is_3d=is_3d, is_column=True)
    figure.set_dpi(DPI)
    if is_3d:
        figure.set_layout_engine("constrained", rect=(0, 0, WIDTH_FRACTION_3D, 1))
    return axes


def _draw_velocity_thumbnail(history: EpisodeHistory) -> Figure:
    column = _create_axes(history.dimensions)
    figure = draw_velocities(history, column)
    figure.supylabel("velocity (m/s)", fontsize="medium")
    for axes, axis_name in zip(column, AXIS_NAMES, strict=False):
        axes.set_ylabel(axis_name, rotation=0, va="center")
    for axes in column[:-1]:
        axes.xaxis.label.set_visible(False)
    return figure


def _move_legend_above(figure: Figure) -> None:
    """Replace the legend of the first axes of `figure` by one above the plot, in two columns if they fit."""
    axes = figure.axes[0]
    if (legend := axes.get_legend()) is None:
        return
    legend.remove()
    panels = Panels(figure, [axes], owns_figure=True)
    panels.add_legend(LEGEND_ABOVE, column_count=2, borderpad=0, **LEGEND_SPACING)
    if figure.legends[0].get_window_extent().width > figure.bbox.width:
        figure.legends[0].remove()
        panels.add_legend(LEGEND_ABOVE, column_count=1, borderpad=0, **LEGEND_SPACING)
