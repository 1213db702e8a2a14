"""The size, invariances and locality of the pretrained navigator."""

from dataclasses import replace

import pytest
import torch

import flockwise as fw
from flockwise.network import network
from flockwise.tracking.sources import PRETRAINED_DIRECTORY
from tests.support.rollouts import use_torch_threads


def load_navigator(scenario):
    """Return `pretrained:navigation` in `scenario`."""
    return fw.load_policy("pretrained:navigation", scenario)


def test_checkpoint_and_message_sizes_are_within_limits():
    assert (PRETRAINED_DIRECTORY / "navigation.ckpt").stat().st_size < 200_000
    assert load_navigator(fw.Navigation(dimensions=3)).message_size <= 8


def test_trajectory_is_invariant_to_length_and_time_scale():
    scenario = fw.Navigation(steps=30)
    length_settings = ("side", "safe_distance", "obstacle_size", "arrival_distance")
    lengths = {name: 10 * getattr(scenario, name) for name in length_settings}
    scaled_scenario = scenario.replace(**lengths, sample_time=0.06, max_speed=2.5, max_acceleration=25)
    expected = 10 * fw.simulate(load_navigator(scenario)).positions
    actual = fw.simulate(load_navigator(scaled_scenario)).positions
    assert (actual - expected).norm(dim=-1).quantile(0.9) < 0.01


def test_actions_do_not_depend_on_batch_or_block_size(monkeypatch):
    scenario = fw.Navigation(steps=12, stagger=0.2, link_loss=0.3, latency=0.1, observation_noise=0.002)
    policy = load_navigator(scenario)
    expected = fw.simulate(policy, [2]).actions[0]
    monkeypatch.setattr(network, "BLOCK_NODES", 10)
    with use_torch_threads(2):
        torch.testing.assert_close(fw.simulate(policy, 3).actions[2], expected, atol=2e-2, rtol=0)


def test_goal_change_affects_only_neighbors_after_one_step():
    policy = load_navigator(fw.Navigation(agents=128, steps=2))
    episodes = policy.scenario.sample(1)
    goals = episodes.task["goals"].clone()
    goals[0, 0] = 2 * episodes.positions[0, 0] - goals[0, 0]
    perturbed_episodes = replace(episodes, task={**episodes.task, "goals": goals})
    action_changes = fw.simulate(policy, episodes).actions - fw.simulate(policy, perturbed_episodes).actions
    is_changed = action_changes[0].abs().amax(-1) > 1e-4  # [steps, agents]
    distances = (episodes.positions[0] - episodes.positions[0, 0]).norm(dim=-1)
    assert is_changed[0].nonzero().tolist() == [[0]]
    assert is_changed[1, 1:].any()
    assert distances[is_changed[1]].max() < 0.52


def test_build_rejects_task_without_goals():
    with pytest.raises(fw.FlockwiseError, match="model=navigator"):
        fw.Navigator().build(fw.Mobile())
