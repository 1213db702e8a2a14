"""The simulator matches the NumPy reference under each operating condition, and under all combined."""

from dataclasses import replace

import numpy as np
import pytest

import flockwise as fw
from tests.support import reference
from tests.support.rollouts import (
    COMBINED_CONDITIONS,
    CONDITIONS,
    apply_condition,
    build_reference_settings,
    extract_faults,
    sample_test_episodes,
)

SIZES = {"agents": 10, "steps": 16}
SCENARIOS = {
    "static": fw.Static(**SIZES, grace_time=0),
    "mobile": fw.Mobile(**SIZES, density=0.3, grace_time=0),  # dense enough that the links change
    "collision": fw.Collision(**SIZES, density=0.02, grace_time=0),
    "flocking": fw.Flocking(**SIZES, radius=1.5),
}
BASELINES = [(name, controller) for name, scenario in SCENARIOS.items() for controller in scenario.baselines]
MEMORYLESS_CONTROLLERS = ("centralized", "local")
MESSAGE_AND_MEMORY_FAULTS = ("latency", "loss", "reboots")
# Each controller runs with each condition that can affect it. The dimensions alternate along both factors.
SINGLE_CONDITION_CASES = [
    (name, controller, condition, 2 + (baseline_index + condition_index) % 2)
    for baseline_index, (name, controller) in enumerate(BASELINES)
    for condition_index, condition in enumerate(CONDITIONS)
    if name in ("mobile", "flocking")
    and condition != "3-D"
    and not (controller in MEMORYLESS_CONTROLLERS and condition in MESSAGE_AND_MEMORY_FAULTS)
]
# Each tracking controller runs with both condition sets and in both dimensions, across the scenarios.
COMBINED_CONDITION_CASES = [
    (
        name,
        controller,
        COMBINED_CONDITIONS[(scenario_index + index) % 2],
        2 + (scenario_index // 2 + index // 2) % 2,
    )
    for scenario_index, (name, scenario) in enumerate(SCENARIOS.items())
    for index, controller in enumerate(scenario.baselines)
]
EDGE_CASES = {
    "per-axis limits": {"limit": "axis"},
    "radius graph": {"graph": "radius", "radius": 9},
    "all drop out": {"dropouts": 1},
    "all reboot": {"reboots": 1},
    "some never start": {"stagger": 3},
    "fewer alive than degree": {"agents": 4, "degree": 3},
}


def assert_matches_reference(scenario, controller_name, episode_count=1, compile=False, **options):
    """Assert that the trajectories, costs and separations of a classical controller match the reference."""
    episodes = sample_test_episodes(scenario, episode_count)
    controller = fw.classical(controller_name, scenario, **options)
    trajectory = fw.simulate(controller, episodes, compile=compile)
    metrics = fw.evaluate(controller, episode_count, compile=compile).per_episode
    settings = replace(build_reference_settings(scenario), **options)
    rollouts = []
    for index, faults in enumerate(extract_faults(scenario, episodes)):
        initial_state = episodes.positions[index].numpy(), episodes.velocities[index].numpy()
        references = None
        if episodes.course is not None:
            references = (episodes.course[index] + episodes.biases[index]).numpy()
        rollouts.append(reference.run_episode(settings, controller_name, *initial_state, references, faults))
        if trajectory.alive is not None:
            expected_alive = [faults.is_alive(step) for step in range(scenario.steps)]
            assert np.array_equal(trajectory.alive[index], expected_alive)
    expected = reference.stack_rollouts(rollouts)
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(trajectory, name), values, atol=1e-3, rtol=0, err_msg=name)
    np.testing.assert_allclose(metrics["cost"], expected["cost"], rtol=1e-4)
    if scenario.name != "static":
        expected_separations = [rollout.measure_separation() for rollout in rollouts]
        np.testing.assert_allclose(metrics["separation"], expected_separations, atol=1e-4)


@pytest.mark.parametrize(("name", "controller", "condition", "dimensions"), SINGLE_CONDITION_CASES)
def test_single_condition_matches_reference(name, controller, condition, dimensions):
    scenario = apply_condition(condition, SCENARIOS[name]).replace(dimensions=dimensions)
    assert_matches_reference(scenario, controller)


@pytest.mark.parametrize(
    ("name", "controller"), [case for case in BASELINES if case[0] in ("collision", "flocking")]
)
def test_fault_free_3d_rollout_matches_reference(name, controller):
    assert_matches_reference(apply_condition("3-D", SCENARIOS[name]), controller)


@pytest.mark.parametrize(("name", "controller", "condition", "dimensions"), COMBINED_CONDITION_CASES)
def test_combined_conditions_match_reference(name, controller, condition, dimensions):
    scenario = apply_condition(condition, SCENARIOS[name]).replace(dimensions=dimensions)
    assert_matches_reference(scenario, controller, episode_count=2)


@pytest.mark.parametrize(
    ("name", "controller", "condition"),
    [
        ("mobile", "consensus", "latency"),
        ("mobile", "consensus", "all"),
        ("static", "reading_consensus", "all but rest"),
        ("collision", "centralized", "all but rest"),
        ("flocking", "local", "all but rest"),
    ],
)
def test_traced_step_matches_reference(name, controller, condition, traced_graphs):
    assert_matches_reference(apply_condition(condition, SCENARIOS[name]), controller, compile=True)
    assert len(traced_graphs) >= 2  # `simulate` and `evaluate` each trace a graph


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("controller", ["centralized", "flooding", "consensus", "averaging"])
def test_edge_case_matches_reference(controller, case):
    scenario = apply_condition("all but rest", SCENARIOS["collision"]).replace(**EDGE_CASES[case])
    assert_matches_reference(scenario, controller)


@pytest.mark.parametrize("hops", [1, 2, 6])
def test_averaging_matches_reference_for_each_hop_count(hops):
    assert_matches_reference(apply_condition("all but rest", SCENARIOS["mobile"]), "averaging", hops=hops)


@pytest.mark.parametrize("dropouts", [0.1, 0.5])
def test_flocking_expert_gain_is_live_agent_count_capped_at_100(dropouts):
    scenario = fw.Flocking(agents=120, steps=4, dropouts=dropouts, max_acceleration=1000)
    assert_matches_reference(scenario, "centralized")
