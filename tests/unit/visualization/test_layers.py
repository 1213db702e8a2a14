"""Routes, headings, yielding agents, lifelong and unlabelled goals, and the floor, in figures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import flockwise as fw
from flockwise.controllers.classical.direct import Direct
from flockwise.visualization.frame_schedule import schedule_frames
from flockwise.visualization.history import EpisodeHistory
from tests.support.custom_tasks import Formation
from tests.support.figures import get_axis_limits, get_legend_labels, get_line_points, simulate_expert

STARTS = np.array([[0.0, 0.0], [0.0, 0.3]])
GOALS = np.array([[1.0, 0.0], [-0.5, 0.3]])
UNLABELLED_GOALS = np.array([[-5.0, 0.0], [10.0, 10.0], [30.0, 0.0]])


class Wall(fw.Navigation):
    """A wall at x = 0.5, from y = -0.5 to 0.5, is between the first agent and its goal."""

    def draw(self, random):
        boxes = np.array([[0.5, 0, 0.1, 1, 0]])
        return {"positions": STARTS, "velocities": 0 * STARTS, "goals": GOALS, "boxes": boxes}


class SecondAgentYields(Direct):
    def get_yielding(self, memory):
        return torch.arange(len(memory.memory)) % 2 == 1


class UnlabelledGoals(Formation):
    """One more of the goals is covered at each step."""

    def observe(self, state):
        return {"error": -state.velocities}

    def targets(self, state):
        goals = torch.tensor(UNLABELLED_GOALS)[None]
        return {"goals": goals, "covered": torch.arange(3)[None] < state.step}


@pytest.fixture(scope="module")
def routed_trajectory():
    return fw.simulate(SecondAgentYields(Wall(agents=2, steps=3, routing=True)), 2)


def test_route_leads_from_agent_around_wall_to_goal(routed_trajectory):
    figure = fw.plot_swarm(routed_trajectory)
    first, second = get_line_points(figure, "route").reshape(2, -1, 2)
    assert_allclose([first[0], second[0]], routed_trajectory.positions[0, -1])
    assert_allclose([first[-1], second[-1]], GOALS)
    assert np.abs(first[np.abs(first[:, 0] - 0.5).argmin(), 1]) > 0.5
    assert "way to goal" not in get_legend_labels(figure)


def test_navigation_without_routing_shows_straight_lines():
    labels = get_legend_labels(fw.plot_swarm(fw.simulate(fw.classical("direct", Wall(agents=2, steps=2)))))
    assert "way to goal" in labels
    assert not {"route", "yielding", "heading"} & set(labels)


@pytest.mark.parametrize("plot", [fw.plot_swarm, fw.plot_paths])
def test_yielding_agents_are_recorded_and_marked(routed_trajectory, plot):
    assert routed_trajectory.yielding.tolist() == [[[False, True]] * 3] * 2
    points = get_line_points(plot(routed_trajectory), "yielding")
    assert_allclose(points, routed_trajectory.positions[0, -1, 1:])


@pytest.mark.parametrize("plot", [fw.plot_swarm, fw.plot_paths])
def test_heading_is_a_radius_of_the_body(routed_trajectory, plot):
    headings = torch.zeros(2, 3, 2)
    headings[1, -1] = torch.tensor([np.pi / 2, np.pi])
    figure = plot(replace(routed_trajectory, headings=headings), episode=1)
    centres, fronts = get_line_points(figure, "heading").reshape(2, 2, 2).swapaxes(0, 1)
    assert_allclose(centres, routed_trajectory.positions[1, -1])
    assert_allclose(fronts - centres, [[0, 0.05], [-0.05, 0]], atol=1e-7)


def test_lifelong_figures_show_reached_goals_and_no_agent_as_arrived():
    scenario = fw.Navigation(agents=2, steps=40, sample_time=0.1, side=1, obstacles=0, lifelong=True)
    trajectory = fw.simulate(fw.classical("direct", scenario))
    *_, final_state = trajectory.iterate_states()
    goal_count = int(final_state.task["goal_counts"].sum())
    assert goal_count > scenario.agents
    snapshot, paths = fw.plot_swarm(trajectory), fw.plot_paths(trajectory)
    assert f"goals reached: {goal_count}," in snapshot.axes[0].get_title("left")
    assert_allclose(get_line_points(snapshot, "goal"), final_state.task["goals"][0])
    assert not {"arrived", "target path"} & {*get_legend_labels(snapshot), *get_legend_labels(paths)}
    reached_goals = torch.tensor(get_line_points(paths, "reached goal"))
    distances = torch.cdist(reached_goals, trajectory.positions.flatten(0, 2)).amin(1)
    assert len(distances) == goal_count and (distances <= scenario.arrival_distance).all()


def test_unlabelled_goals_are_split_by_coverage_and_are_in_view():
    trajectory = simulate_expert(UnlabelledGoals, steps=3)
    snapshot = fw.plot_swarm(trajectory)
    assert "2 of 3 goals covered" in snapshot.axes[0].get_title("left")
    for figure in (snapshot, fw.plot_paths(trajectory)):
        assert_allclose(get_line_points(figure, "covered goal"), UNLABELLED_GOALS[:2])
        assert_allclose(get_line_points(figure, "goal"), UNLABELLED_GOALS[2:])
        low, high = get_axis_limits(figure.axes[0])[0]
        assert low < -5 and high > 30
    assert list(schedule_frames(EpisodeHistory(trajectory))) == [0, 1, 2]


def test_coverage_mask_of_wrong_shape_is_rejected():
    class WrongMask(UnlabelledGoals):
        def targets(self, state):
            return super().targets(state) | {"covered": torch.ones(1, 4, dtype=torch.bool)}

    with pytest.raises(fw.FlockwiseError, match=r"covered of shape \[1, 4\]; expected \[episodes, 3\]"):
        fw.plot_swarm(simulate_expert(WrongMask, steps=1))


@pytest.mark.parametrize("plot", [fw.plot_swarm, fw.plot_paths])
def test_floor_is_the_bottom_of_the_view_and_does_not_enlarge_it(plot):
    scenario = fw.Navigation(agents=4, steps=2, dimensions=3, side=2, obstacles=0, floor=0)
    figure = plot(fw.simulate(fw.classical("direct", scenario)))
    limits = get_axis_limits(figure.axes[0])
    assert limits[2, 0] == pytest.approx(-scenario.safe_distance / 2, abs=0.01)
    assert np.ptp(limits, axis=1).max() < 3
    assert {"floor", "obstacle"} & set(get_legend_labels(figure)) == {"floor"}
