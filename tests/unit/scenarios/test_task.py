"""Episode sampling, the cached simulator, and custom subclasses of `Task` and `Scenario`."""

import copy
import pickle

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support.custom_tasks import Braking, Patrol
from tests.support.rollouts import (
    apply_condition,
    sample_test_episodes,
)


def test_episode_depends_only_on_number_seed_and_stream():
    scenario = fw.Mobile(agents=5)
    assert torch.equal(scenario.sample(4, 7).course[2], scenario.sample([2], 7).course[0])
    assert torch.equal(scenario.replace(steps=300).sample(1).course[:, :100], scenario.sample(1).course)
    keys = [scenario.sample(20, seed, stream).keys for seed in range(3) for stream in fw.Stream]
    assert len(torch.cat(keys).unique()) == 180


def test_fault_settings_do_not_change_sampled_episodes():
    scenario = fw.Collision(agents=10, steps=16, dimensions=3)
    actual = apply_condition("all", scenario).sample(2).to_tensors()
    torch.testing.assert_close(actual, scenario.sample(2).to_tensors(), atol=0, rtol=0)


def test_cached_world_does_not_affect_equality_or_serialisation():
    scenario, expected = fw.Navigation(), fw.Navigation()
    assert scenario.world is scenario.world
    scenario.sample(1)
    assert scenario == expected
    assert hash(scenario) == hash(expected)
    assert dict(scenario) == dict(expected)
    assert len(pickle.dumps(scenario)) == len(pickle.dumps(expected))


def test_each_copy_of_task_has_separate_world():
    scenario = fw.Navigation()
    assert scenario.world.settings is scenario
    duplicates = [
        scenario.replace(max_speed=2),
        scenario.model_copy(update={"max_speed": 0.1}),
        copy.copy(scenario),
        copy.deepcopy(scenario),
        pickle.loads(pickle.dumps(scenario)),
    ]
    for duplicate in duplicates:
        assert duplicate.world.settings is duplicate
        assert duplicate.world.dynamics.max_speed == duplicate.max_speed


def test_custom_task_state_advances_each_step():
    scenario = Patrol(agents=6, steps=5)
    episodes = scenario.sample(2)
    state = scenario.reset(episodes)
    for _ in range(3):
        state = scenario.step(state, torch.zeros_like(state.velocities))
    torch.testing.assert_close(state.task["goals"], episodes.task["goals"] + 0.3)
    torch.testing.assert_close(state.task["charge"][..., 0], 1 - 0.03 * episodes.velocities.square().sum(-1))
    assert scenario.compute_observation(state).charge.shape == (12, 1)


def test_task_without_expert_has_no_baselines():
    assert fw.baselines(Patrol()) == []
    with pytest.raises(fw.FlockwiseError, match="no classical controller"):
        fw.classical("centralized", Patrol())


def test_minimal_velocity_task_expert_has_analytic_cost():
    scenario = Braking(agents=8, steps=10, max_acceleration=100)
    initial_cost = sample_test_episodes(scenario, 3).velocities.square().sum(-1).mean().item()
    expected = initial_cost * np.mean(0.9 ** (2 * np.arange(10)))
    (expert,) = fw.baselines(scenario)
    metrics = fw.evaluate(expert, 3, explain=True).figures()
    assert metrics["cost"] == pytest.approx(expected, rel=1e-5)
    assert metrics["within"] + metrics["between"] == pytest.approx(expected, rel=1e-5)
