"""Labels, scales and limits of matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from flockwise.visualization.style import LIGHT_GREY, PALE_GREY

AXIS_NAMES = "xyz"
TIME_LABEL = "time (s)"

# A logarithmic axis whose limits differ by more than these factors gets fewer ticks.
WIDE_LOG_RANGE = 1e3
MEDIUM_LOG_RANGE = 4

MAX_ASPECT_RATIO = 2.5  # a view's longest side divided by its shortest
ZOOM_3D = 0.88  # reserves space for the labels, which the layout engine ignores in 3-D
MAX_TICKS_3D = 5  # on the longest side
MIN_TICKS_3D = 3


def escape_label(text: str) -> str:
    """Escape `text` so that matplotlib neither parses "$" as mathtext nor hides it for a leading "_"."""
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def deduplicate_label(axes: Axes, label: str) -> str:
    """Return `label`, or an empty string if an artist in `axes` already has it."""
    return "" if label in axes.get_legend_handles_labels()[1] else label


def format_cost_label(unit: str) -> str:
    """Return the label of a cost axis, with `unit` in parentheses unless it is empty."""
    return f"cost ({escape_label(unit)})" if unit else "cost"


def set_axis_labels(axes: Axes, dimensions: int, suffix: str) -> None:
    """Label each of the first `dimensions` axes with its name, followed by `suffix`."""
    axes.set(**{f"{name}label": f"{name} {suffix}" for name in AXIS_NAMES[:dimensions]})


def set_log_scale(axes: Axes, axis_name: str) -> None:
    """Make the axis `axis_name` ("x" or "y") logarithmic, with tick labels in decimal notation."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    low, high = axis.get_view_interval()
    if high > WIDE_LOG_RANGE * low:
        axis.set_major_locator(LogLocator(subs=(1,)))
    elif high > MEDIUM_LOG_RANGE * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(LogLocator(subs="all"))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def limit_aspect_ratio(half_extents: np.ndarray) -> np.ndarray:
    """Return `half_extents` [d] with its short sides enlarged to satisfy `MAX_ASPECT_RATIO`."""
    return np.maximum(half_extents, half_extents.max() / MAX_ASPECT_RATIO)


def fit_view(low: np.ndarray, high: np.ndarray, floor: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and half extents [d] of a view from `low` to `high`, whose bottom is any `floor`."""
    if floor is None:
        return (low + high) / 2, limit_aspect_ratio((high - low) / 2)
    low = np.append(low[:2], floor)
    half_extents = limit_aspect_ratio((high - low) / 2)
    return np.append((low + high)[:2] / 2, floor + half_extents[2]), half_extents


def set_view_limits(axes: Any, centre: np.ndarray, half_extents: np.ndarray) -> None:
    """Set the limits of `axes` to `centre` ± `half_extents`, both [d], with equal scales on all axes."""
    for name, low, high in zip(AXIS_NAMES, centre - half_extents, centre + half_extents, strict=False):
        getattr(axes, f"set_{name}lim")(low, high, auto=None)
    if len(centre) == 2:
        axes.set_aspect("equal", adjustable="box")
        return
    axes.set_box_aspect(half_extents.copy(), zoom=ZOOM_3D)  # it scales its argument in place
    relative_lengths = half_extents / half_extents.max()
    for axis, relative_length in zip((axes.xaxis, axes.yaxis, axes.zaxis), relative_lengths, strict=True):
        tick_count = max(MIN_TICKS_3D, round(MAX_TICKS_3D * relative_length))
        axis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10]))
        axis.set_pane_color(PALE_GREY, alpha=1)
        axis.pane.set_edgecolor(LIGHT_GREY)
    axes.grid(False)  # grid lines look like communication links
