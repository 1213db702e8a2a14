"""The distributions that the tracking scenarios sample."""

import math

import pytest
from scipy import stats

import flockwise as fw
from tests.support.rollouts import collect_steps, compute_mean_norm
from tests.support.sample_statistics import assert_distributed, assert_uncorrelated


def test_2d_samples_have_configured_norms_and_density():
    episodes = fw.Static(agents=400).sample(300)
    assert compute_mean_norm(episodes.biases) == pytest.approx(4, rel=0.01)
    assert compute_mean_norm(episodes.velocities - episodes.course[:, 0]) == pytest.approx(1, rel=0.01)
    assert compute_mean_norm(episodes.course.diff(dim=1)) == pytest.approx(0.1, rel=0.02)
    assert episodes.positions.amax((0, 1)).tolist() == pytest.approx([400, 200], rel=1e-3)


def test_3d_positions_are_uniform_with_configured_density_and_aspect_ratio():
    positions = fw.Static(agents=120, density=0.005, aspect_ratio=3, dimensions=3).sample(100).positions
    expected_sides = [60, 20, 20]
    assert positions.amax((0, 1)).tolist() == pytest.approx(expected_sides, rel=1e-3)
    for axis, side in enumerate(expected_sides):
        assert_distributed(positions[..., axis], stats.uniform(0, side))
    assert_uncorrelated(*positions.unbind(-1))


def test_3d_gaussians_are_isotropic_with_configured_norms():
    scenario = fw.Static(agents=20, steps=11, dimensions=3, observation_noise=0.5, bias_drift=2)
    episodes = scenario.replace(initial_reference=3).sample(500)
    first, *_, last = collect_steps("local", scenario, episodes)
    exact_offsets = last.network.graph.compute_differences(last.state.positions)
    samples = [
        (3, episodes.course[:, 0]),
        (0.1, episodes.course.diff(dim=1)),
        (4, episodes.biases),
        (1, episodes.velocities - episodes.course[:, 0]),
        (2, last.state.biases - first.state.biases),
        (0.5, last.observation.velocity - last.state.velocities.flatten(0, 1)),
        (0.5, last.observation.reference - last.state.references.flatten(0, 1)),
        (0.5, last.network.build_inbox().offsets - exact_offsets),
    ]
    for expected_norm, sample in samples:
        vectors = sample.reshape(-1, 3)
        tolerance = 2 / math.sqrt(len(vectors))  # over four standard errors
        assert compute_mean_norm(vectors) == pytest.approx(expected_norm, rel=tolerance)
        assert_distributed(vectors, stats.norm(0, expected_norm * math.sqrt(math.pi / 8)))
        assert_uncorrelated(*vectors.T)


def test_bias_drift_grows_with_square_root_of_time():
    steps = collect_steps("local", fw.Static(bias_drift=0.5, steps=41), 20)
    drifts = [compute_mean_norm(steps[index].state.biases - steps[0].state.biases) for index in (10, 40)]
    assert drifts == pytest.approx([0.5, 1.0], rel=0.05)


def test_flooding_cost_equals_expert_cost_without_biases():
    scenario = fw.Static(reference_bias=0, velocity_bias=0)
    flooding, expert = (fw.evaluate(fw.classical(name, scenario), 3) for name in ("flooding", "centralized"))
    assert flooding.cost == pytest.approx(expert.cost, rel=1e-3)
