"""Each policy architecture runs and learns on custom tasks."""

from dataclasses import replace
from itertools import cycle

import pytest
import torch

import flockwise as fw
from tests.support.controllers import GENERIC_ARCHITECTURES, build_test_controller
from tests.support.custom_tasks import Braking, Patrol
from tests.support.rollouts import (
    PerturbedController,
    apply_condition,
    compute_closed_loop_loss,
    replay_outputs,
    sample_test_episodes,
)


@pytest.mark.parametrize(
    ("name", "condition"), list(zip(GENERIC_ARCHITECTURES, cycle(["all but rest", "lab"])))
)
def test_gradient_step_reduces_cost_on_custom_task(name, condition):
    scenario = apply_condition(condition, Patrol(agents=8, steps=10, observation_noise=0.01))
    policy = build_test_controller(name, scenario)
    episodes = sample_test_episodes(scenario, 2)
    trajectory = fw.simulate(policy, episodes)
    metrics = fw.evaluate(policy, 2, explain=True).figures()
    assert metrics["cost"] == pytest.approx(metrics["distance"] + metrics["energy"])
    assert metrics["cost"] == pytest.approx(trajectory.cost.mean().item())
    assert torch.equal(trajectory.task["goals"], episodes.task["goals"])

    optimizer = torch.optim.SGD(policy.parameters(), lr=1e-3)
    compute_closed_loop_loss(policy, episodes).backward()
    torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
    optimizer.step()
    assert fw.evaluate(policy, 2).cost < metrics["cost"]


@pytest.mark.parametrize(("name", "dimensions"), list(zip(GENERIC_ARCHITECTURES, cycle([3, 2]))))
def test_policy_output_depends_on_every_task_input(name, dimensions):
    scenario = Patrol(agents=8, steps=4, dimensions=dimensions)
    policy = build_test_controller(name, scenario)
    steps = list(fw.rollout(policy, scenario.sample(1)))
    original_outputs = replay_outputs(policy, steps)
    for input_name in scenario.inputs:

        def double_input(observation, network, input_name=input_name):
            if input_name == "mass":
                return observation, replace(network, beacons={"offsets": 2 * network.beacons["offsets"]})
            changes = {input_name: 2 * getattr(observation, input_name)}
            return fw.Observation(**vars(observation) | changes), network

        difference = replay_outputs(PerturbedController(policy, double_input), steps) - original_outputs
        assert difference.abs().amax((0, 2)).min() > 1e-5, input_name


@pytest.mark.parametrize("name", GENERIC_ARCHITECTURES)
def test_policy_runs_on_velocity_task_without_reference(name):
    trajectory = fw.simulate(
        build_test_controller(name, Braking(agents=8, steps=10, max_acceleration=100)), 3
    )
    assert trajectory.references is None
    assert trajectory.actions.any()
    torch.testing.assert_close(trajectory.cost, trajectory.velocities.square().sum(-1).mean((1, 2)))


def test_adaptive_policy_rejects_task_with_unsupported_inputs():
    with pytest.raises(fw.FlockwiseError, match="use model=gated"):
        fw.Adaptive().build(Patrol())
