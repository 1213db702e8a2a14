"""The plot of cost over time."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import flockwise as fw
from flockwise.visualization.style import FALLBACK_COLOURS
from tests.support.custom_tasks import Formation
from tests.support.figures import STEP_COUNT, create_expert, get_legend_labels


@pytest.fixture(scope="module")
def evaluation():
    return fw.evaluate(create_expert(), 2)


def test_costs_are_plotted_on_log_axis_with_unit(evaluation):
    (axes,) = fw.plot_costs([evaluation]).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), evaluation.cost_over_time)
    assert (axes.get_ylabel(), axes.get_yscale()) == ("cost (m²/s²)", "log")


def test_mixed_units_move_from_axis_label_to_legend(evaluation):
    unitless = fw.evaluate(create_expert(Formation), 1)
    assert fw.plot_costs([unitless]).axes[0].get_ylabel() == "cost"
    figure = fw.plot_costs([evaluation, unitless], labels=["a", "b"])
    assert figure.axes[0].get_ylabel() == "cost"
    assert get_legend_labels(figure) == ["a (m²/s²)", "b"]


def test_negative_costs_are_within_axis_limits(evaluation):
    negative = replace(evaluation, cost_over_time=np.linspace(-1, 1, STEP_COUNT))
    assert fw.plot_costs([negative]).axes[0].get_ylim()[0] <= -1


def test_successive_plots_in_same_axes_use_distinct_styles(evaluation):
    names = [f"custom{index}" for index in range(2 * len(FALLBACK_COLOURS))] + ["gnn"] * 3
    axes = Figure().subplots()
    for batch in (names[:2], names[2:]):
        fw.plot_costs([replace(evaluation, controller=name) for name in batch], ax=axes)
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == len(names)
    assert get_legend_labels(axes.figure) == names


def test_wrong_label_count_is_rejected(evaluation):
    with pytest.raises(fw.FlockwiseError, match="length 1, one for each evaluation"):
        fw.plot_costs([evaluation], labels=["a", "b"])
