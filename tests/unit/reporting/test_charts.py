"""The charts of a comparison."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

from flockwise.reporting.charts import plot_message_sizes, plot_ranking, plot_swarm_sizes
from tests.support.figures import render_svg


@pytest.fixture
def table():
    names = ["first", "second", "_third"]
    costs = {"cost": [1.0, 2.0, 3.0], "cost_ci95": 0.1}
    return pd.DataFrame({"name": names, "controller": names, "message_floats": 4, "agents": 10} | costs)


def test_custom_controllers_have_distinct_colours(table):
    assert len({line.get_color() for line in plot_swarm_sizes(table).axes[0].lines}) == len(table)


def test_names_and_unit_are_rendered_literally(table):
    svg = render_svg(plot_swarm_sizes(table, unit="$b$"))
    assert ">cost ($b$)<" in svg
    assert "_third<" in svg


@pytest.mark.parametrize(
    ("plot", "has_legend"), [(plot_message_sizes, True), (plot_swarm_sizes, True), (plot_ranking, False)]
)
def test_chart_modifies_only_given_axes(table, plot, has_legend):
    figure = Figure()
    subfigure = figure.subfigures(1, 2)[0]
    other_axes, axes = subfigure.subplots(1, 2)
    assert plot(table, ax=axes) is figure
    assert axes.lines
    assert (axes.get_legend() is not None) == has_legend
    assert not (figure.legends or subfigure.legends or other_axes.lines or other_axes.get_legend())
    assert (len(figure.axes), other_axes.get_xscale(), other_axes.get_yscale()) == (2, "linear", "linear")
