"""Simulation, evaluation and backpropagation with degenerate swarm sizes, geometries and faults."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components

import flockwise as fw
from tests.support import reference
from tests.support.controllers import ARCHITECTURES, GENERIC_ARCHITECTURES, build_test_controller
from tests.support.rollouts import build_reference_settings, compute_closed_loop_loss, sample_test_episodes

CASES = {  # the settings, and the scale factor of the positions on each axis
    "one agent": ({"agents": 1}, 1),
    "two agents": ({"agents": 2}, 1),
    "three agents": ({"agents": 3}, 1),
    "degree above agent count": ({"degree": 99}, 1),
    "no links": ({"graph": "radius", "radius": 0}, 1),
    "coincident": ({}, 0),
    "collinear": ({}, (1, 0)),
    "very distant": ({}, 1e10),
    "coincident in 3-D": ({"dimensions": 3}, 0),
    "no agent starts": ({"stagger": 1e6}, 1),
    "all drop out": ({"dropouts": 1}, 1),
    "latency above duration": ({"latency": 1e3}, 1),
    "at rest with speed limit": ({"launch": "rest", "max_speed": 0.01}, 1),
}


def compute_mean_component_count(trajectory):
    """Return the mean number of connected components among live agents, from the reference's graphs."""
    settings = build_reference_settings(trajectory.scenario)
    positions = trajectory.positions.flatten(0, 1)
    alive = torch.ones(positions.shape[:2], dtype=bool) if trajectory.alive is None else trajectory.alive
    counts = []
    for frame, mask in zip(positions.numpy(), alive.reshape(positions.shape[:2]).numpy(), strict=True):
        count, _ = connected_components(reference.build_adjacency(settings, frame, mask))
        counts.append(count - (~mask).sum())
    return np.mean(counts)


def create_scenario(scenario_class, case):
    settings, scale = CASES[case]

    class ScaledScenario(scenario_class):
        def draw(self, random):
            arrays = super().draw(random)
            return arrays | {"positions": arrays["positions"] * scale}

    return ScaledScenario(**{"agents": 6, "steps": 5, "grace_time": 0} | settings)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scenario_class", [fw.Collision, fw.Flocking])
def test_baselines_have_finite_costs_and_correct_component_count(scenario_class, case):
    scenario = create_scenario(scenario_class, case)
    episodes = sample_test_episodes(scenario, 2)
    trajectories = {name: fw.simulate(fw.classical(name, scenario), episodes) for name in scenario.baselines}
    for name, trajectory in trajectories.items():
        assert trajectory.cost.isfinite().all(), name
        assert trajectory.positions.isfinite().all(), name
    component_count = fw.evaluate(fw.classical("local", scenario), 2, explain=True).summary()["components"]
    assert component_count == pytest.approx(compute_mean_component_count(trajectories["local"]))


@pytest.mark.parametrize(("case_index", "case"), list(enumerate(CASES)))
def test_policies_have_finite_losses_and_gradients(case_index, case):
    collision, flocking = (create_scenario(base, case) for base in (fw.Collision, fw.Flocking))
    for index, name in enumerate(ARCHITECTURES, case_index):
        # Each architecture runs in each case, and the scenario alternates along both factors.
        scenario = flocking if index % 2 and name in GENERIC_ARCHITECTURES else collision
        policy = build_test_controller(name, scenario)
        loss = compute_closed_loop_loss(policy, sample_test_episodes(scenario, 2))
        loss.backward()
        assert loss.isfinite(), name
        assert all(parameter.grad.isfinite().all() for parameter in policy.parameters()), name


@pytest.mark.parametrize("name", ["local", "averaging", "flooding"])
def test_single_agent_cost_equals_expert_cost(name):
    scenario = fw.Mobile(agents=1)
    expected = fw.evaluate(fw.classical("centralized", scenario), 3).cost
    assert fw.evaluate(fw.classical(name, scenario), 3).cost == pytest.approx(expected)
