"""The `ax` parameter of the plot functions, and the figures that they create without it."""

import matplotlib
import pytest
from matplotlib.figure import Figure

import flockwise as fw
from tests.support.figures import create_expert, simulate_expert


@pytest.fixture(scope="module")
def trajectory():
    return simulate_expert()


@pytest.fixture(scope="module")
def trajectory_3d():
    return simulate_expert(dimensions=3)


@pytest.mark.parametrize("plot", [fw.plot_velocities, fw.plot_paths, fw.plot_swarm, fw.plot_costs])
def test_plot_modifies_only_given_axes(trajectory, plot):
    figure = Figure()
    subfigure = figure.subfigures(1, 2)[0]
    other_axes, *given_axes = subfigure.subplots(1, 3)
    data = [fw.evaluate(create_expert(), 2)] if plot is fw.plot_costs else trajectory
    assert plot(data, ax=given_axes if plot is fw.plot_velocities else given_axes[0]) is figure
    assert given_axes[0].lines and given_axes[0].get_legend()
    assert not (figure.legends or subfigure.legends or other_axes.lines or other_axes.get_legend())
    assert (len(figure.axes), other_axes.get_xscale(), other_axes.get_yscale()) == (3, "linear", "linear")


def test_invalid_axes_are_rejected_before_drawing(trajectory, trajectory_3d):
    axes_2d = Figure().subplots(1, 2)
    axes_3d = Figure().add_subplot(projection="3d")
    cases = [
        (fw.plot_velocities, trajectory_3d, axes_2d, "needs 3 axes, but ax has 2"),
        (fw.plot_velocities, trajectory, axes_2d[0], "needs 2 axes, but ax has 1"),
        (fw.plot_swarm, trajectory_3d, axes_2d[0], "needs 3-D axes"),
        (fw.plot_paths, trajectory, axes_3d, "needs 2-D axes"),
        (fw.plot_paths, trajectory, Figure(), "not a Figure"),
    ]
    for plot, data, ax, message in cases:
        with pytest.raises(fw.FlockwiseError, match=message):
            plot(data, ax=ax)
    assert not any(axes.lines for axes in (*axes_2d, axes_3d))


def test_3d_plot_accepts_3d_axes(trajectory_3d):
    axes = Figure().add_subplot(projection="3d")
    assert fw.plot_paths(trajectory_3d, ax=axes) is axes.figure


def test_new_figure_uses_caller_rc_params(trajectory):
    with matplotlib.rc_context({"axes.labelsize": 17}):
        assert fw.plot_paths(trajectory).axes[0].xaxis.label.get_fontsize() == 17
