"""Helpers that compare padded rollouts with eager ones, on any device."""

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import flockwise as fw
from flockwise.ops import capacity
from flockwise.simulation.compilation import Execution
from flockwise.simulation.scan import compute_window_losses
from tests.support.rollouts import apply_condition

WINDOW_STEPS = 5


def load_shipped_policy(name, condition, **settings):
    """Return `pretrained:<name>` in a small, dense swarm under `condition`, with `settings` applied last.

    The condition "all but rest" also enables observation noise and the guard, and either the range finder
    or a stale graph.
    """
    scenario = fw.load_checkpoint(f"pretrained:{name}").scenario
    scenario = scenario.replace(agents=14, steps=12, grace_time=2 * scenario.sample_time)
    scenario = apply_condition(
        condition, scenario.replace(side=1.8, obstacles=3) if name == "navigation" else scenario
    )
    if condition == "all but rest":
        scenario = scenario.replace(observation_noise=0.002, guard=scenario.can_be_guarded)
        overrides = {"rays": 32, "dimensions": 2} if name == "navigation" else {"rebuild_every": 3}
        scenario = scenario.replace(**overrides)
    return fw.load_policy(f"pretrained:{name}", scenario.replace(**settings))


def disable_capacity_headroom(monkeypatch):
    """Allocate each padded list at its exact length, so that any growth overflows it."""
    monkeypatch.setattr(capacity, "MIN_CAPACITY", 1)
    monkeypatch.setattr(capacity, "HEADROOM", 1)


def assert_evaluations_match(actual, expected):
    """Assert that two evaluations have the same per-episode metrics and per-step costs, up to rounding."""
    assert list(actual.per_episode) == list(expected.per_episode)
    for name, values in expected.per_episode.items():
        np.testing.assert_allclose(actual.per_episode[name], values, rtol=2e-3, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(actual.cost_over_time, expected.cost_over_time, rtol=2e-3)


def assert_gradients_match_eager(policy, episodes, execution, is_repeated):
    """Assert that each window's loss and gradient under `execution` match those of the eager rollout."""
    actual = _compute_window_gradients(policy, episodes, execution, is_repeated)
    expected = _compute_window_gradients(policy, episodes, Execution(), is_repeated)
    assert len(expected) > 1
    for (loss, gradient), (expected_loss, expected_gradient) in zip(actual, expected, strict=True):
        torch.testing.assert_close(loss, expected_loss, rtol=1e-3, atol=0)
        assert (gradient - expected_gradient).norm() < 1e-2 * expected_gradient.norm()


def _compute_window_gradients(policy, episodes, execution, is_repeated):
    """Return each window's loss and gradient. The weights change between windows, as in training."""
    weights = list(policy.parameters())
    initial_weights = parameters_to_vector(weights).detach()
    step_loss = fw.ClosedLoop().step_loss
    results = []
    for loss in compute_window_losses(policy, episodes, step_loss, WINDOW_STEPS, execution, is_repeated):
        gradients = torch.autograd.grad(3 * loss, weights, materialize_grads=True)
        results.append((loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])))
        for weight in weights:
            weight.data *= 0.95
    vector_to_parameters(initial_weights, weights)
    return results
