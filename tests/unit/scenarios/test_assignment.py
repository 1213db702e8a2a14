"""The assignment task: its episodes, observations, metrics, expert and shaping loss."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist

import flockwise as fw
from flockwise.ops import padded_search


def write_points(path, points):
    np.savetxt(path, points, delimiter=",", header=",".join("xyz"[: len(points[0])]), comments="")
    return str(path)


def create_state(positions, goals, **settings):
    """Return a scenario, and its state with agents at rest at `positions`."""
    scenario = fw.Assignment(agents=len(positions), goal_count=len(goals), **settings)
    positions, goals = (torch.tensor(np.array([points], float)) for points in (positions, goals))
    episodes = replace(scenario.sample(1), positions=positions, task={"goals": goals})
    return scenario, scenario.reset(episodes)


def compute_shaping_gradient(positions, goals):
    """Return the gradient [agents, d] of the shaping loss for the positions."""
    scenario, state = create_state(positions, goals)
    state = replace(state, positions=state.positions.clone().requires_grad_())
    return torch.autograd.grad(scenario.compute_shaping_loss(state), state.positions)[0][0].numpy()


@pytest.mark.parametrize(
    ("settings", "goal_count", "side"),
    [({}, 100, 10), ({"agents": 400}, 400, 20), ({"agents": 120, "goal_count": 64, "dimensions": 3}, 64, 4)],
)
def test_sampled_points_are_separated_and_have_unit_goal_density(settings, goal_count, side):
    scenario = fw.Assignment(**settings)
    episodes = scenario.sample(1)
    assert episodes.task["goals"].shape == (1, goal_count, scenario.dimensions)
    assert not episodes.velocities.any()
    for points in (episodes.positions[0], episodes.task["goals"][0]):
        assert pdist(points).min() > 0.2
        assert 0 <= points.min() < 0.05 * side and 0.95 * side < points.max() <= side


def test_clusters_are_disjoint_and_have_cluster_size_goals():
    goals = fw.Assignment(goal_count=23, cluster_size=5, side=1000).sample(1).task["goals"][0]
    _, labels = connected_components(cdist(goals, goals) < 0.9)
    assert sorted(np.bincount(labels)) == [3, 5, 5, 5, 5]
    assert pdist(goals).min() > 0.2


def test_goals_file_determines_counts_dimensions_and_sampling_region(tmp_path):
    goals = [[100, 200, 1], [106, 200, 1], [100, 201, 2]]
    scenario = fw.Assignment().replace(goals=write_points(tmp_path / "goals.csv", goals))
    assert (scenario.agents, scenario.goal_count, scenario.dimensions) == (3, 3, 3)
    episodes = scenario.replace(agents=5).sample(2)
    assert episodes.task["goals"].tolist() == [goals, goals]
    assert episodes.positions.shape == (2, 5, 3)
    assert (episodes.positions - torch.tensor([103, 200.5, 1.5])).abs().max() <= 3


def test_layout_and_goals_may_have_different_row_counts(tmp_path):
    layout = write_points(tmp_path / "starts.csv", [[0, 0], [1, 0]])
    scenario = fw.Assignment(layout=layout, goals=write_points(tmp_path / "goals.csv", [[0, 1]]), steps=30)
    trajectory = fw.simulate(fw.classical("centralized", scenario))
    np.testing.assert_allclose(trajectory.positions[0, -1], [[0, 1], [1, 0]], atol=0.05)


def test_invalid_goal_count_raises_error_that_names_it(tmp_path):
    with pytest.raises(fw.FlockwiseError, match=r"goal_count=5, but goals .* has 1 goals"):
        fw.Assignment(goals=write_points(tmp_path / "goals.csv", [[0, 1]]), goal_count=5)
    with pytest.raises(
        fw.FlockwiseError, match=r"cannot sample scenario\.goal_count=900 .* raise scenario\.side"
    ):
        fw.Assignment(agents=2, goal_count=900, side=1).sample(1)


def test_with_agents_preserves_density_and_goal_ratio():
    scenario = fw.Assignment(agents=120, goal_count=100).with_agents(480)
    assert (scenario.goal_count, scenario.side) == (400, pytest.approx(20))


@pytest.mark.parametrize("max_dense_agents", [0, 128], ids=["tree", "dense"])
def test_observations_and_coverage_match_brute_force(monkeypatch, max_dense_agents):
    monkeypatch.setattr(padded_search, "MAX_DENSE_CPU_AGENTS", max_dense_agents)
    scenario = fw.Assignment(
        agents=12, goal_count=9, dimensions=3, side=1.5, steps=25, stagger=1, dropouts=0.5
    )
    coverages = []
    for step in fw.rollout(fw.classical("nearest_goal", scenario), scenario.sample(2)):
        state = step.state
        offsets = (state.task["goals"][:, None] - state.positions[:, :, None]).numpy()
        distances = np.linalg.norm(offsets, axis=-1)
        expected = np.take_along_axis(offsets, distances.argsort()[..., :3, None], 2)
        np.testing.assert_allclose(step.observation.nearest_goals, expected.reshape(24, 9), atol=1e-6)
        coverages.append(((distances <= 0.2) & state.alive.numpy()[..., None]).any(1).mean(1))
    outcomes = scenario.outcomes(state)
    assert coverages[-1].all()
    np.testing.assert_allclose(outcomes["coverage"], coverages[-1])
    np.testing.assert_allclose(
        outcomes["discounted_coverage"], np.average(coverages, 0, 0.99 ** np.arange(25))
    )


def test_farthest_goal_is_repeated_if_there_are_too_few():
    scenario, state = create_state([[0, 0]], [[0, 2], [1, 0]])
    assert scenario.observe(state)["nearest_goals"].tolist() == [[[1, 0, 0, 2, 0, 2]]]


@pytest.mark.parametrize("goal_count", [3, 5, 6])
def test_expert_heads_for_matching_of_least_total_distance(goal_count):
    rng = np.random.default_rng(goal_count)
    positions, goals = rng.uniform(0, 10, (5, 2)), rng.uniform(0, 10, (goal_count, 2))
    distances = np.pad(cdist(positions, goals), [(0, 0), (0, max(0, 5 - goal_count))])
    best = min(permutations(range(distances.shape[1]), 5), key=lambda match: distances[range(5), match].sum())
    scenario, state = create_state(positions, goals)
    for agent, (action, goal) in enumerate(zip(scenario.expert(state)[0], best, strict=True)):
        expected = 5 * (goals[goal] - positions[agent]) / distances[agent, goal] if goal < goal_count else 0
        np.testing.assert_allclose(action, expected, atol=1e-4)


def test_expert_replaces_agents_that_drop_out():
    scenario = fw.Assignment(agents=8, goal_count=4, dropouts=0.5, steps=80)
    figures = fw.evaluate(fw.classical("centralized", scenario), 3).figures()
    assert figures["coverage"] == figures["safe_fraction"] == 1


def test_shaping_loss_pulls_one_agent_between_adjacent_goals_and_frees_the_other():
    gradient = compute_shaping_gradient([[0.05, 0], [0.3, 0]], [[0, 0], [0.3, 0], [0.3, 5]])
    np.testing.assert_allclose(-gradient / np.abs(gradient).max(), [[1, 0], [0, 1]], atol=0.1)


def test_shaping_loss_moves_surplus_agent_away_from_covered_goal():
    gradient = compute_shaping_gradient([[0, 0], [0.3, 0]], [[0, 0]])
    np.testing.assert_array_equal(np.sign(-gradient), [[0, 0], [1, 0]])


def test_shaping_loss_moves_covering_agent_away_from_other_goals():
    gradient = compute_shaping_gradient([[0, 0]], [[0, 0], [1, 0]])
    np.testing.assert_array_equal(np.sign(-gradient), [[-1, 0]])


def test_replay_accepts_any_goal_count_and_rejects_invalid_goals():
    scenario = fw.Assignment(agents=3, steps=2)
    trajectory = fw.simulate(fw.classical("centralized", scenario))
    episodes = replace(trajectory, task={"goals": torch.ones(1, 7, 2)}).start(scenario)
    assert fw.simulate(fw.classical("centralized", scenario), episodes).task["goals"].shape == (1, 7, 2)
    for task in ({}, {"goals": torch.ones(1, 7, 3)}, {"goals": torch.full((1, 7, 2), torch.nan)}):
        with pytest.raises(fw.FlockwiseError, match="'goals'"):
            replace(trajectory, task=task).start(scenario)
