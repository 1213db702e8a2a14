"""Axis limits that several figures share."""

import pytest

from flockwise.visualization.panels import create_figure
from flockwise.visualization.shared_limits import SharedLimits


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_limits_grow_only_if_data_exceeds_them(scale):
    limits = SharedLimits(headroom=0.1)

    def compute_y_limits(values):
        figure, (axes, sibling_axes) = create_figure(2)
        axes.plot(values)
        sibling_axes.plot([2, 3])
        axes.set_yscale(scale)
        limits.apply_limits(figure)
        return axes.get_ylim()

    initial_limits = compute_y_limits([1, 10])
    assert compute_y_limits([2, 3]) == compute_y_limits([1, 10.5]) == initial_limits
    low, high = compute_y_limits([5, 50])
    assert low <= initial_limits[0] and high > 50
