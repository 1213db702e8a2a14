"""The layers that a swarm snapshot draws."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import flockwise as fw
from tests.support.custom_tasks import Formation, StaticFormation
from tests.support.figures import (
    AGENT_COUNT,
    LIFECYCLE_FAULTS,
    compute_target_positions,
    get_legend_labels,
    get_line_points,
    parametrize_dimensions,
    simulate_expert,
)

OPTIONAL_LAYERS = {"not yet started", "dropped out", "target position", "goal", "arrived", "obstacle"}


@pytest.fixture(scope="module", params=[2, 3], ids=["2d", "3d"])
def snapshot(request):
    """The figure of a step with pending and dropped-out agents, its state, and the centred positions."""
    trajectory = simulate_expert(dimensions=request.param, agents=40, rebuild_every=2, **LIFECYCLE_FAULTS)
    state = list(trajectory.iterate_states())[3]
    positions = state.positions[0] - state.positions[0, state.alive[0]].mean(0)
    return fw.plot_swarm(trajectory, 0, 3), state, positions


def test_agents_are_drawn_by_lifecycle_status_around_live_centroid(snapshot):
    figure, state, positions = snapshot
    alive = state.alive[0]
    dropped_out = state.lifecycle.is_stopped(state.step)[0]
    masks = {"agent": alive, "dropped out": dropped_out, "not yet started": ~alive & ~dropped_out}
    for label, mask in masks.items():
        assert mask.any()
        assert_allclose(get_line_points(figure, label), positions[mask], atol=1e-9)


def test_each_link_is_drawn_once(snapshot):
    figure, state, positions = snapshot
    endpoints = torch.cdist(torch.tensor(get_line_points(figure, "link")), positions).argmin(1).view(-1, 2)
    edges = torch.stack([state.graph.senders, state.graph.receivers], 1).tolist()
    assert sorted(endpoints.tolist() + endpoints.flip(1).tolist()) == sorted(edges)


def test_arrows_match_velocities_at_legend_scale(snapshot):
    figure, state, positions = snapshot
    tails, tips, *_ = get_line_points(figure, "velocity").reshape(-1, 5, positions.shape[1]).swapaxes(0, 1)
    (label,) = [label for label in get_legend_labels(figure) if label.startswith("velocity")]
    seconds = float(label.split()[2])
    assert_allclose(tips - tails, seconds * state.velocities[0, state.alive[0]], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "step", "expected"),
    [({}, -1, set()), (LIFECYCLE_FAULTS, 0, {"not yet started"}), (LIFECYCLE_FAULTS, -1, {"dropped out"})],
)
def test_legend_omits_empty_layers(settings, step, expected):
    labels = get_legend_labels(fw.plot_swarm(simulate_expert(**settings), step=step))
    assert OPTIONAL_LAYERS & set(labels) == expected


def test_near_misses_mark_agents_within_safe_distance():
    trajectory = simulate_expert(safe_distance=8.0)
    positions = trajectory.positions[0, -1]
    is_near = torch.cdist(positions, positions).fill_diagonal_(torch.inf).amin(1) < 8
    assert 0 < is_near.sum() < AGENT_COUNT
    expected = (positions - positions.mean(0))[is_near]
    assert_allclose(get_line_points(fw.plot_swarm(trajectory), "near miss"), expected)


def test_static_scenario_has_no_near_misses():
    figure = fw.plot_swarm(simulate_expert(fw.Static, safe_distance=8.0))
    assert "near miss" not in str(get_legend_labels(figure))


@parametrize_dimensions
def test_target_positions_are_relative_to_centroid(dimensions):
    trajectory = simulate_expert(Formation, dimensions=dimensions)
    expected = compute_target_positions(trajectory)[4] - trajectory.positions[0, 4].mean(0).numpy()
    assert_allclose(get_line_points(fw.plot_swarm(trajectory, step=4), "target position"), expected)


def test_task_arrays_of_other_shapes_are_not_obstacles_or_arrivals():
    class UnrelatedArrays(Formation):
        def draw(self, random):
            return super().draw(random) | {"boxes": np.ones((3, 2)), "arrived": np.zeros(3)}

    labels = get_legend_labels(fw.plot_swarm(simulate_expert(UnrelatedArrays)))
    assert not {"obstacle", "goal"} & set(labels)


def test_large_swarm_omits_goals_and_links():
    labels = set(get_legend_labels(fw.plot_swarm(simulate_expert(StaticFormation, agents=2001, steps=1))))
    assert {"agent", "obstacle"} <= labels
    assert not {"goal", "link", "way to goal"} & labels


def test_out_of_range_episode_is_rejected():
    with pytest.raises(fw.FlockwiseError, match="episode=1 is out of range"):
        fw.plot_swarm(simulate_expert(), 1)
