"""The assigner's symmetries and ablations, and the k-hop Hungarian baseline."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import flockwise as fw
from flockwise.controllers.classical import assignment
from flockwise.controllers.policies.assigner.selection import select_target
from tests.support.controllers import build_perturbed_policy
from tests.support.rollouts import tabulate_links

SCENARIO = fw.Assignment(agents=10, steps=6, guard=False)


def simulate_actions(model, scenario, episodes):
    return fw.simulate(build_perturbed_policy(model, scenario), episodes).actions


def test_message_has_ten_floats_in_2d():
    assert fw.Assigner().build(SCENARIO).message_size == 10


def test_actions_are_equivariant_to_rigid_motion_and_goal_order_from_2d_to_3d():
    scenario = SCENARIO.replace(latency=0.2, link_loss=0.3)
    episodes = scenario.sample(2)
    embedding = torch.tensor(Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()[:2])
    positions, goals = (points @ embedding + 1000 for points in (episodes.positions, episodes.task["goals"]))
    moved = replace(
        episodes, positions=positions, velocities=0 * positions.float(), task={"goals": goals.flip(1)}
    )
    actual = simulate_actions(fw.Assigner(), scenario.replace(dimensions=3), moved)
    expected = simulate_actions(fw.Assigner(), scenario, episodes) @ embedding.float()
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_ablation_without_messages_equals_total_link_loss():
    actions = simulate_actions(fw.Assigner(messages=False), SCENARIO, 1)
    torch.testing.assert_close(actions, simulate_actions(fw.Assigner(), SCENARIO.replace(link_loss=1), 1))
    assert not torch.allclose(actions, simulate_actions(fw.Assigner(), SCENARIO, 1))


@pytest.mark.parametrize("has_memory", [True, False])
def test_reboots_change_actions_only_with_memory(has_memory):
    model = fw.Assigner(memory=has_memory)
    actions = simulate_actions(model, SCENARIO.replace(reboots=1), 1)
    assert torch.allclose(actions, simulate_actions(model, SCENARIO, 1), atol=1e-5) != has_memory


@pytest.mark.parametrize(
    ("goals", "expected_offset"), [([[0, 0]], 0.184), ([[-0.15, 0], [0.15, 0]], 0.184 - 0.15)], ids=str
)
def test_offset_from_target_keeps_selected_goals_covered(goals, expected_offset):
    points = torch.tensor(goals, dtype=torch.float32).T[..., None]
    _, velocity = select_target(SCENARIO, points, torch.zeros(1, len(goals), 1), torch.tensor([[0], [100.0]]))
    expected = SCENARIO.compute_goal_velocity(torch.tensor([[0, expected_offset]]))
    torch.testing.assert_close(velocity.T, expected, atol=0.01, rtol=0)


def test_assigner_rejects_other_scenario():
    with pytest.raises(
        fw.FlockwiseError, match="model=assigner requires the inputs of scenario 'assignment'"
    ):
        fw.Assigner().build(fw.Mobile())


@pytest.mark.parametrize("hops", [0, 1, 3])
def test_hungarian_matches_dense_reference(hops):
    scenario = SCENARIO.replace(agents=30, goal_count=25, steps=1)
    (step,) = fw.rollout(fw.classical("hungarian", scenario, hops=hops), scenario.sample(2))
    positions, goals = step.state.positions[1].numpy(), step.state.task["goals"][1].numpy()
    adjacency = tabulate_links(step, "ages")[1] + np.eye(30)
    distances = cdist(positions, goals)
    offsets = np.zeros((30, 2), np.float32)
    for agent, is_pooled in enumerate(np.linalg.matrix_power(adjacency, hops) > 0):
        team = np.flatnonzero(adjacency[is_pooled].any(0))
        known_goals = np.unique(distances[is_pooled].argsort()[:, :3])
        rows, columns = linear_sum_assignment(distances[np.ix_(team, known_goals)])
        offsets[agent] = (goals[known_goals[columns[team[rows] == agent]]] - positions[agent]).sum(0)
    desired_velocities = scenario.compute_goal_velocity(torch.from_numpy(offsets))
    torch.testing.assert_close(step.output[30:], scenario.compute_steering_action(0, desired_velocities))


@pytest.mark.parametrize("moving_count", [0, 1])
def test_hungarian_runs_solver_only_for_agents_that_are_not_on_a_goal(monkeypatch, moving_count):
    solver = Mock(wraps=assignment.solve_assignment)
    monkeypatch.setattr(assignment, "solve_assignment", solver)
    scenario = SCENARIO.replace(steps=1)
    episodes = scenario.sample(1)
    positions = episodes.task["goals"].flip(1)
    positions[0, :moving_count, 0] += 0.05
    (step,) = fw.rollout(fw.classical("hungarian", scenario), replace(episodes, positions=positions))
    assert solver.call_count == moving_count
    assert step.output.sign().tolist() == [[-1, 0]] * moving_count + [[0, 0]] * (10 - moving_count)


def test_default_baselines_omit_hungarian():
    assert [baseline.label for baseline in fw.baselines(SCENARIO)] == ["centralized", "nearest_goal"]
