"""The memory and the delayed filter of the residual GRNN."""

import pytest
import torch

import flockwise as fw
from tests.support.controllers import build_perturbed_policy
from tests.support.rollouts import PerturbedController, collect_steps, replay_outputs


def compute_impulse_response(policy, impulse_step):
    """Return [steps, agents]: the output change if agent 0 misreads its velocity at `impulse_step`."""

    def add_impulse(observation, network):
        velocity = observation.velocity.clone()
        if network.step == impulse_step:
            velocity[0] += 1
        return fw.Observation(velocity, observation.reference), network

    steps = collect_steps("local", policy.scenario, 1)
    return (
        replay_outputs(PerturbedController(policy, add_impulse), steps) - replay_outputs(policy, steps)
    ).norm(dim=-1)


def test_state_retains_first_input_but_not_later_impulse():
    policy = fw.Grnn().build(fw.Static(agents=1, steps=100))
    first_response = compute_impulse_response(policy, impulse_step=0)[:, 0]
    later_response = compute_impulse_response(policy, impulse_step=1)[:, 0]
    assert first_response[-1] > 0.3 * first_response[1]
    assert later_response[-1] < 0.05 * first_response[-1]


def test_link_loss_has_no_effect_if_all_inputs_are_equal():
    def equalize_inputs(observation, network):
        reading = torch.full_like(observation.velocity, 1 + 0.1 * network.step)
        return fw.Observation(reading, -reading), network

    def compute_outputs(link_loss):
        scenario = fw.Static(agents=20, steps=15, link_loss=link_loss)
        policy = build_perturbed_policy(fw.Grnn(taps=3, shift="symmetric"), scenario)
        return replay_outputs(
            PerturbedController(policy, equalize_inputs), collect_steps("local", scenario, 1)
        )

    torch.testing.assert_close(compute_outputs(0.4), compute_outputs(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("taps", [1, 2, 4])
def test_every_tap_receives_gradient(taps):
    policy = build_perturbed_policy(fw.Grnn(taps=taps, hidden=5), fw.Static(agents=20, steps=8))
    assert policy.message_size == 5 * (taps - 1)
    sum(step.cost() for step in fw.rollout(policy, policy.scenario.sample(1))).mean().backward()
    assert all(weight.grad.ne(0).all() for weight in policy.parameters() if weight.numel())
    assert compute_impulse_response(policy, impulse_step=0)[:, 1:].any() == (taps > 1)
