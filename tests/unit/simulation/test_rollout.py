"""The purity of the step, and gradients through a rollout."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support.controllers import build_test_controller
from tests.support.custom_tasks import Patrol
from tests.support.rollouts import apply_condition, compute_closed_loop_loss, sample_test_episodes

FINITE_DIFFERENCE_STEP = 1e-3


def collect_state_tensors(state):
    """Return all tensors of `state`, by name."""
    return {
        "positions": state.positions,
        "velocities": state.velocities,
        "step": torch.tensor(state.step),
        "senders": state.graph.senders,
        "starts": state.graph.starts,
        **state.task,
        **{f"episodes.{name}": values for name, values in state.episodes.to_tensors().items()},
        **(vars(state.lifecycle) if state.lifecycle else {}),
    }


def get_global_rng_states():
    """Return the states of the global torch and NumPy generators, as lists."""
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()


def assert_tensors_equal(actual, expected):
    """Assert exact equality of two tensors, or of two containers of tensors."""
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize("condition", ["lab", "all but rest"])
@pytest.mark.parametrize("name", ["gated", "deep gnn"])
def test_closed_loop_gradient_matches_finite_difference(name, condition):
    scenario = fw.Collision(
        agents=10, steps=6, density=0.3, grace_time=0, graph="radius", radius=100, max_acceleration=30
    )
    scenario = apply_condition(condition, scenario)
    policy = build_test_controller(name, scenario)
    episodes = sample_test_episodes(scenario, 2)
    gradients = torch.autograd.grad(compute_closed_loop_loss(policy, episodes), list(policy.parameters()))
    gradient_norm = torch.nn.utils.get_total_norm(gradients)
    losses = []
    with torch.no_grad():
        for displacement in (FINITE_DIFFERENCE_STEP, -2 * FINITE_DIFFERENCE_STEP):
            for weight, gradient in zip(policy.parameters(), gradients, strict=True):
                weight += displacement * gradient / gradient_norm
            losses.append(compute_closed_loop_loss(policy, episodes))
    slope = (losses[0] - losses[1]).item() / (2 * FINITE_DIFFERENCE_STEP)
    assert slope == pytest.approx(gradient_norm.item(), rel=0.02)


@pytest.mark.parametrize("condition", ["lab", "latency"])
def test_gradients_do_not_cross_window_boundary(condition):
    scenario = apply_condition(condition, fw.Mobile(agents=8, steps=6))
    steps = list(fw.rollout(build_test_controller("gated", scenario), scenario.sample(1), window=3))
    gradients = [
        torch.autograd.grad(step.cost(), steps[1].actions, allow_unused=True, retain_graph=True)[0]
        for step in steps[2:]
    ]
    assert [gradient is not None for gradient in gradients] == [True, False, False, False]


@pytest.mark.parametrize("condition", ["lab", "all"])
@pytest.mark.parametrize(
    "scenario",
    [fw.Static(), fw.Mobile(bias_drift=0.5, rebuild_every=3), fw.Collision(), fw.Flocking(), Patrol()],
    ids=lambda scenario: scenario.name,
)
def test_reset_and_step_are_pure_and_match_rollout(scenario, condition):
    scenario = apply_condition(condition, scenario.replace(agents=8, steps=8))
    with torch.no_grad():
        steps = list(fw.rollout(build_test_controller("gnn", scenario), scenario.sample(2)))
    episodes = scenario.sample(2)
    rng_states = get_global_rng_states()
    state = scenario.reset(episodes)
    for step in steps:
        assert_tensors_equal(collect_state_tensors(state), collect_state_tensors(step.state))
        actions = step.output.reshape(state.velocities.shape)
        inputs_before = copy.deepcopy([collect_state_tensors(state), actions])
        scenario.step(state, -actions)  # must have no side effects
        next_state = scenario.step(state, actions)
        repeated_state = scenario.step(state, actions)
        assert_tensors_equal(collect_state_tensors(repeated_state), collect_state_tensors(next_state))
        assert_tensors_equal([collect_state_tensors(state), actions], inputs_before)
        state = next_state
    assert state.step == scenario.steps
    assert_tensors_equal(episodes.to_tensors(), scenario.sample(2).to_tensors())
    assert_tensors_equal(
        collect_state_tensors(scenario.reset(episodes)), collect_state_tensors(steps[0].state)
    )
    assert get_global_rng_states() == rng_states


def test_rollout_releases_initial_graph():
    scenario = fw.Mobile(agents=5, steps=6)
    steps = fw.rollout(fw.classical("consensus", scenario), scenario.sample(1))
    initial_graph = weakref.ref(next(steps).state.graph)
    for _ in range(3):
        next(steps)
    gc.collect()
    assert initial_graph() is None
