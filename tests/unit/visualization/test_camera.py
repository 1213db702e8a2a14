"""The region and the scale of the swarm and path plots."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flockwise as fw
from tests.support.custom_tasks import StaticFormation
from tests.support.figures import (
    AGENT_COUNT,
    compute_target_positions,
    get_axis_limits,
    get_legend_labels,
    get_line_points,
    parametrize_dimensions,
    simulate_expert,
)


def test_view_excludes_distant_dropout():
    trajectory = simulate_expert(dropouts=0.3)
    positions = trajectory.positions.clone()
    positions[0, -1, ~trajectory.alive[0, -1]] += 1e5
    figure = fw.plot_swarm(replace(trajectory, positions=positions))
    assert get_axis_limits(figure.axes[0]).max() < 200
    assert len(get_line_points(figure, "agent")) == trajectory.alive[0, -1].sum()


def test_view_contains_all_agents_if_none_is_alive():
    figure = fw.plot_swarm(simulate_expert(dropouts=1.0))
    assert len(get_line_points(figure, "dropped out")) == AGENT_COUNT
    assert "0 of 10 agents alive" in figure.axes[0].get_title("left")


def test_dropouts_do_not_shift_view_of_static_scenario():
    trajectory = simulate_expert(fw.Static, dropouts=0.3)
    initial_points = get_line_points(fw.plot_swarm(trajectory, step=0), "agent")
    final_points = get_line_points(fw.plot_swarm(trajectory), "agent")
    assert_allclose(final_points, initial_points[trajectory.alive[0, -1]])


@pytest.mark.parametrize("plot", [fw.plot_swarm, fw.plot_paths])
def test_3d_view_has_equal_scales(plot):
    (axes,) = plot(simulate_expert(dimensions=3, aspect_ratio=6.0)).axes
    extents = np.ptp(get_axis_limits(axes), axis=1)
    assert extents[0] > 2 * extents[2]
    scales = axes.get_box_aspect() / extents
    assert_allclose(scales, scales[0])


@parametrize_dimensions
def test_view_with_goals_uses_world_coordinates_and_contains_obstacles(dimensions):
    trajectory = simulate_expert(StaticFormation, dimensions=dimensions, steps=35)
    arrived = list(trajectory.iterate_states())[-1].task["arrived"][0]
    assert 0 < arrived.sum() < AGENT_COUNT
    positions = trajectory.positions[0, -1]
    goals = compute_target_positions(trajectory)[-1]
    for plot, agent_label in ((fw.plot_swarm, "agent"), (fw.plot_paths, "centralized, last positions")):
        figure = plot(trajectory)
        assert_allclose(get_line_points(figure, "goal"), goals)
        assert_allclose(get_line_points(figure, "arrived"), positions[arrived])
        assert_allclose(get_line_points(figure, agent_label), positions[~arrived])
        assert get_legend_labels(figure).count("obstacle") == 1
        low, high = get_axis_limits(figure.axes[0]).T
        assert low[0] <= -10 and high[1] >= 30 + 11 / np.sqrt(2)
