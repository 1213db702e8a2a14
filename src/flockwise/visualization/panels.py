"""The axes that a plot draws into: those of a new figure, or those that the caller passed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flockwise.runtime.errors import FlockwiseError
from flockwise.visualization.rendering import SelectableTextFigure
from flockwise.visualization.style import PALE_GREY

DPI = 100
DEFAULT_FIGURE_SIZE = (7, 3.6)  # inches
FIGURE_SIZE_3D = (7, 5.6)

LEGEND_ABOVE = "outside upper center"
LEGEND_BELOW = "outside lower center"
LEGEND_RIGHT = "outside right center"
LEGEND_MARKER_RANGE = (4, 10)  # points; the markers of a large swarm are too small to distinguish


@dataclass(frozen=True)
class Panels:
    """The axes of one plot, and their figure."""

    figure: Figure
    axes: Sequence[Axes]
    owns_figure: bool
    """False if the caller created `figure`, in which case only `axes` may be modified."""

    @classmethod
    def get_or_create(
        cls,
        ax: Axes | Iterable[Axes] | None,
        count: int = 1,
        size: tuple[float, float] = DEFAULT_FIGURE_SIZE,
        *,
        is_3d: bool = False,
    ) -> Self:
        """Validate and wrap the `count` axes in `ax`. If it is None, create a figure of `size` inches."""
        if ax is None:
            return cls(*create_figure(count, size, is_3d=is_3d), owns_figure=True)
        all_axes = np.ravel(np.array(list(ax) if isinstance(ax, Iterable) else [ax], dtype=object)).tolist()
        for axes in all_axes:
            _validate_axes(axes, is_3d)
        if len(all_axes) != count:
            raise FlockwiseError(f"this plot needs {count} axes, but ax has {len(all_axes)}")
        # `axes.figure` may be a subfigure, which cannot be saved.
        return cls(all_axes[0].figure.figure, all_axes, owns_figure=False)

    def add_legend(
        self, figure_location: Any, column_count: int = 1, axes_location: Any = "best", **options: Any
    ) -> None:
        """Add the first panel's legend at `figure_location`, or at `axes_location` in the caller's axes."""
        handles, labels = self.axes[0].get_legend_handles_labels()
        if not handles:
            return
        options["fontsize"] = "small"
        if self.owns_figure:
            legend = self.figure.legend(
                handles, labels, loc=figure_location, ncols=column_count, frameon=False, **options
            )
        else:
            legend = self.axes[0].legend(handles, labels, loc=axes_location, **options)
        for line in legend.get_lines():
            line.set_markersize(float(np.clip(line.get_markersize(), *LEGEND_MARKER_RANGE)))


def create_figure(
    panel_count: int = 1,
    size: tuple[float, float] = DEFAULT_FIGURE_SIZE,
    *,
    is_3d: bool = False,
    is_column: bool = False,
) -> tuple[Figure, Sequence[Axes]]:
    """Return a figure of `size` inches and its `panel_count` axes, without using pyplot.

    The axes form a row that shares y or, if `is_column`, a column that shares x and y.
    """
    figure = SelectableTextFigure(figsize=size, dpi=DPI, layout="constrained")
    grid = figure.subplots(
        *((panel_count, 1) if is_column else (1, panel_count)),
        squeeze=False,
        sharex=is_column,
        sharey=panel_count > 1,
        subplot_kw={"projection": "3d", "computed_zorder": False} if is_3d else {},
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=PALE_GREY)
        axes.set_axisbelow(True)
    return figure, list(grid.flat)


def _validate_axes(axes: object, is_3d: bool) -> None:
    if not isinstance(axes, Axes):
        raise FlockwiseError(f"ax must be matplotlib axes, not a {type(axes).__name__}")
    if is_3d and axes.name != "3d":
        raise FlockwiseError('this plot needs 3-D axes, but ax is 2-D; use add_subplot(projection="3d")')
    if axes.name == "3d" and not is_3d:
        raise FlockwiseError("this plot needs 2-D axes, but ax is 3-D")
