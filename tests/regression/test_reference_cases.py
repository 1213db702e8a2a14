"""The simulator matches the stored trajectories and mean costs of the NumPy reference."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support import reference

CASE_DIRECTORY = Path(__file__).parent / "cases"
CASE_PATHS = sorted(CASE_DIRECTORY.glob("*-*.npz"))


def assert_cost_matches(evaluation, mean, half_width):
    """Assert that `evaluation.cost` is within three standard errors of `mean` ± `half_width` (95%)."""
    assert abs(evaluation.cost - mean) < 1.5 * math.hypot(half_width, evaluation.cost_ci95)


def assert_replay_matches(cli, scenario, controller, path):
    """Assert that `flockwise simulate start=path` reproduces every array in `path`."""
    cli(f"simulate scenario={scenario} controller={controller} out=out.npz", [f"start={path}"])
    with np.load(path) as expected, np.load("out.npz") as actual:
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-3, rtol=0, err_msg=name)


@pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: path.stem)
def test_simulate_command_reproduces_stored_case(path, cli):
    assert_replay_matches(cli, *path.stem.split("-"), path)


@pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: path.stem)
def test_reference_reproduces_stored_case(path):
    scenario, controller = path.stem.split("-")
    case = dict(np.load(path))
    episode_count, step_count, agent_count, _ = case["positions"].shape
    settings = reference.build_settings(scenario)
    faults = reference.Faults.create_empty(step_count, agent_count)
    rollouts = []
    for episode in range(episode_count):
        initial_state = case["positions"][episode, 0], case["velocities"][episode, 0]
        references = case["references"][episode] if "references" in case else None
        rollouts.append(reference.run_episode(settings, controller, *initial_state, references, faults))
    actual = reference.stack_rollouts(rollouts)
    assert actual.keys() == case.keys()
    for name, expected in case.items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    ("scenario", "controller", "dimensions"),
    [
        ("mobile", "reading_consensus", 2),
        ("collision", "flooding", 3),
        ("flocking", "local", 2),
        ("flocking", "local", 3),
    ],
)
def test_simulate_command_reproduces_generated_case(scenario, controller, dimensions, cli):
    reference.main([scenario, controller, "case.npz", f"--dimensions={dimensions}"])
    assert np.load("case.npz")["actions"].shape == (2, 20, 16, dimensions)
    assert_replay_matches(cli, scenario, controller, "case.npz")


@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_graph_filter_matches_stored_case_on_directed_time_varying_graph(is_sparse):
    case = {name: torch.tensor(array) for name, array in np.load(CASE_DIRECTORY / "filter.npz").items()}
    tap_count, input_size, output_size = case["taps"].shape
    layer = fw.DelayedGraphFilter(input_size, output_size, tap_count, torch.Generator())
    layer.taps.data = case["taps"]
    messages = torch.zeros(case["inputs"].shape[1], layer.message_size)
    for matrix, signal, expected in zip(case["shifts"], case["inputs"], case["outputs"], strict=True):
        shift = matrix.to_sparse() if is_sparse else matrix
        output, messages = layer(signal, shift.matmul, messages)
        torch.testing.assert_close(output, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("scenario", "controller", "episode_count", "mean", "half_width"),
    [
        (fw.Collision(), "centralized", 200, 0.086, 0.001),
        (fw.Static(limit="axis"), "centralized", 500, 0.0278, 0.0003),
        (fw.Static(), "flooding", 200, 0.131, 0.004),
        (fw.Mobile(), "consensus", 200, 0.188, 0.007),
        (fw.Static(), "averaging", 200, 1.35, 0.02),
        (fw.Static(), "local", 200, 8.70, 0.05),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_classical_mean_cost_matches_reference(scenario, controller, episode_count, mean, half_width):
    assert_cost_matches(fw.evaluate(fw.classical(controller, scenario), episode_count), mean, half_width)


def test_flocking_mean_costs_match_reference():
    expert, local = (fw.evaluate(fw.classical(name, fw.Flocking()), 150) for name in ("centralized", "local"))
    assert_cost_matches(expert, 51.5, 0.6)
    assert local.cost / expert.cost == pytest.approx(2.9, abs=0.12)
