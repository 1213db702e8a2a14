"""Common axis limits for several figures with the same layout."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from flockwise.visualization.axes import TIME_LABEL


class _AxisKey(NamedTuple):
    """Identifies corresponding axes in different figures."""

    panel_index: int
    axis_name: str
    scale: str


class SharedLimits:
    """Axis limits that contain all figures included so far. They only grow, so no curve is clipped.

    Limits that must grow are padded by the fraction `headroom` of their range, so that they seldom change.
    """

    def __init__(self, headroom: float = 0.0) -> None:
        self.headroom = headroom
        self._limits: dict[_AxisKey, tuple[float, float]] = {}

    def include_figure(self, figure: Figure) -> None:
        """Extend the limits to contain the visible data of `figure`."""
        for key, axis in _iterate_value_axes(figure):
            view_interval = axis.get_view_interval()
            data_low, data_high = np.clip(axis.get_data_interval(), *view_interval)
            current_low, current_high = self._limits.get(key, (np.inf, -np.inf))
            if current_low <= data_low and data_high <= current_high:
                continue
            low, high = self._add_headroom(axis, *view_interval)
            self._limits[key] = (min(low, current_low), max(high, current_high))

    def apply_limits(self, figure: Figure) -> None:
        """Extend the limits to contain `figure`, and set them on its axes."""
        self.include_figure(figure)
        for key, axis in _iterate_value_axes(figure):
            axis.axes.set(**{f"{key.axis_name}lim": self._limits[key]})
        for axes in figure.axes:
            _preserve_equal_aspect(axes)

    def _add_headroom(self, axis: Any, low: float, high: float) -> np.ndarray:
        transform = axis.get_transform()  # on a logarithmic axis the headroom is multiplicative
        bounds = transform.transform([low, high])
        padding = self.headroom * (bounds[1] - bounds[0])
        return transform.inverted().transform(bounds + np.array([-padding, padding]))


def _iterate_value_axes(figure: Figure) -> Iterator[tuple[_AxisKey, Any]]:
    """Yield the key and the `Axis` of each axis of `figure` except time, whose range is constant.

    Panels that share their y axis have the same `panel_index`.
    """
    for axes in figure.axes:
        panel_index = min(map(figure.axes.index, axes.get_shared_y_axes().get_siblings(axes)))
        for axis_name in "xyz" if axes.name == "3d" else "xy":
            axis = getattr(axes, f"{axis_name}axis")
            if axis.get_label_text() != TIME_LABEL:
                yield _AxisKey(panel_index, axis_name, axis.get_scale()), axis


def _preserve_equal_aspect(axes: Any) -> None:
    """If `axes` has equal scales, maintain them by resizing its box instead of changing its limits."""
    if axes.name == "3d":
        axes.set_box_aspect(np.ptp([axes.get_xlim(), axes.get_ylim(), axes.get_zlim()], axis=1))
    elif axes.get_aspect() != "auto":
        axes.set_adjustable("box")
