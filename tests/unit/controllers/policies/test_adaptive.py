"""The estimators of `adaptive`, which must work with any weights."""

from collections import deque

import pytest
import torch

import flockwise as fw
from flockwise.controllers.policies.adaptive.gates import INITIAL_GATES, Gates
from flockwise.controllers.policies.adaptive.memory import unpack_memory, unpack_message

LIFECYCLE_FAULTS = {"stagger": 2, "reboots": 0.2, "dropouts": 0.3}


@torch.inference_mode()
def run_to_last_step(policy, episode_count):
    return deque(fw.rollout(policy, policy.scenario.sample(episode_count)), maxlen=1)[0]


def compute_size_errors(scenario, episode_count):
    """Return each live agent's final estimate of its component's size, divided by the true size."""
    step = run_to_last_step(fw.Adaptive().build(scenario), episode_count)
    mass = unpack_message(step.memory.message.T, scenario).mass[0]
    errors = 1 / (mass * step.state.component_sizes)
    return errors if step.state.alive is None else errors[step.state.alive.flatten()]


def build_perturbed_policy(scenario, **settings):
    """Return a policy whose gains differ between agents and steps."""
    policy = fw.Adaptive(**settings).build(scenario)
    with torch.no_grad():
        policy.network.shortcut.weight.normal_(0, 0.15, generator=torch.Generator().manual_seed(0))
    return policy


def compute_reading_errors(policy, episode_count):
    """Return the distance from each live agent's final second estimate to the live agents' mean reading."""
    scenario = policy.scenario
    step = run_to_last_step(policy, episode_count)
    estimates = unpack_message(step.memory.message.T, scenario).estimates[1].T
    errors = estimates.view_as(step.state.velocities) - scenario.wanted_velocity(step.state)
    return errors.norm(dim=-1)[step.state.alive]


def test_size_estimate_matches_component_sizes_on_fixed_graph():
    errors = compute_size_errors(fw.Static(agents=40, degree=1, steps=60), 8)
    torch.testing.assert_close(errors, torch.ones_like(errors), atol=0.1, rtol=0)


def test_size_estimate_converges_within_40_steps_in_sparse_swarm():
    assert compute_size_errors(fw.Static(agents=30, degree=3, steps=40), 20).log().abs().median() < 0.15


def test_size_estimate_recovers_from_failed_leaders_and_lost_messages():
    scenario = fw.Static(agents=12, degree=4, steps=700, link_loss=0.4, latency=0.2, **LIFECYCLE_FAULTS)
    errors = compute_size_errors(scenario, 30)
    assert errors.log().abs().max() < 0.5


def test_size_estimate_tolerates_delays_of_many_steps():
    errors = compute_size_errors(fw.Static(agents=300, degree=1, steps=300, sample_time=0.01, latency=0.3), 1)
    assert errors.median() < 2.5


def test_size_estimate_recovers_after_components_mix():
    """Without a leak and new terms, a component that touched another overestimates its size for good."""
    errors = compute_size_errors(fw.Mobile(agents=20, degree=1, steps=700), 20)
    assert errors.median() == pytest.approx(1, abs=0.1)
    assert errors.max() < 5  # the components still mix, and the estimate counts recent neighbours


@pytest.mark.parametrize("latency", [0, 0.2])
def test_reading_estimate_converges_to_exact_mean_with_any_gains(latency):
    scenario = fw.Static(
        agents=8, degree=4, steps=1400, reference_acceleration=0, latency=latency, **LIFECYCLE_FAULTS
    )
    assert compute_reading_errors(build_perturbed_policy(scenario), 6).max() < 0.02


@pytest.mark.parametrize(("agents", "degree", "link_loss"), [(2, 1, 0.13), (4, 2, 0.05), (12, 1, 0.1)])
def test_estimates_stay_bounded_with_maximum_momentum_and_message_loss(agents, degree, link_loss):
    """The growth is exponential without a bound on the momentum."""
    scenario = fw.Static(
        agents=agents, degree=degree, link_loss=link_loss, steps=400, reference_acceleration=0
    )
    policy = fw.Adaptive().build(scenario)
    with torch.no_grad():
        gates = Gates(*policy.network.shortcut.bias.split([len(values) for values in INITIAL_GATES]))
        gates.link_gains.fill_(10)
        gates.inertias.fill_(10)
    step = run_to_last_step(policy, 50)
    assert unpack_message(step.memory.message.T, scenario).estimates.abs().max() < 100


def test_equal_gains_conserve_mean_of_reading_estimates():
    scenario = fw.Static(agents=20, degree=2, steps=10)
    policy = fw.Adaptive(healing=False).build(scenario)
    torch.nn.init.zeros_(policy.network.perceptron[-1].weight)
    step = run_to_last_step(policy, 4)
    estimates = unpack_message(step.memory.message.T, scenario).estimates[1].T.view(4, 20, 2)
    torch.testing.assert_close(estimates.mean(1, keepdim=True), scenario.wanted_velocity(step.state))


def test_reading_estimate_keeps_error_without_healing():
    scenario = fw.Static(agents=8, degree=4, steps=300, reference_acceleration=0, **LIFECYCLE_FAULTS)
    assert compute_reading_errors(build_perturbed_policy(scenario, healing=False), 6).median() > 0.2


@pytest.mark.parametrize(("latency", "has_momentum"), [(0, True), (0.1, False)])
def test_one_delayed_link_disables_momentum_in_whole_component(latency, has_momentum):
    """In some of the episodes, an agent's incoming links are all on time."""
    scenario = fw.Static(agents=5, degree=2, steps=40, latency=latency)
    step = run_to_last_step(fw.Adaptive().build(scenario), 20)
    _, state = unpack_memory(step.memory.memory.T, scenario, *torch.zeros(2, 2, 100))
    assert (state.delay == 0).any()
    assert ((state.inertias > 0) == has_momentum).all()
