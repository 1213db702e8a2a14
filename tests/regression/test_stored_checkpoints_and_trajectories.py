"""Checkpoints and trajectories of every released format load, and reproduce their recorded results."""

import json

import pytest
import torch

import flockwise as fw
from tests.support.paths import RELEASED_POLICIES, STORED_DIRECTORY


def replay_trajectory(controller, trajectory):
    return fw.simulate(controller, trajectory.start(trajectory.scenario))


@pytest.mark.parametrize(
    ("version", "model"),
    [
        *((1, model) for model in ("filter", "gnn", "aggregation", "grnn", "gated")),
        *((2, model) for model in ("grnn", "conv", "adaptive")),
    ],
)
def test_stored_checkpoint_reproduces_recorded_costs(version, model):
    expected_costs = json.loads((STORED_DIRECTORY / f"costs-{version}.json").read_text())[model]
    recorded = fw.Trajectory.load(STORED_DIRECTORY / f"trajectory-{version}.npz")
    policy = fw.load_policy(STORED_DIRECTORY / f"{model}-{version}.ckpt", recorded.scenario)
    replay = replay_trajectory(policy, recorded)
    assert replay.cost.tolist() == pytest.approx(expected_costs, rel=1e-3)
    torch.testing.assert_close(replay.alive, recorded.alive)


@pytest.mark.parametrize(
    ("name", "expected_cost"),
    [("static", 0.14159), ("mobile", 0.13118), ("collision", 0.13085), ("flocking", 52.714)],
)
def test_first_release_policy_reproduces_its_cost(name, expected_cost):
    """That release measured `expected_cost` on the first 100 test episodes."""
    policy = fw.load_policy(RELEASED_POLICIES / f"{name}.ckpt")
    assert fw.evaluate(policy, 100).cost == pytest.approx(expected_cost, rel=1e-3)


def test_adaptive_checkpoint_keeps_its_version_when_saved_again(tmp_path):
    fw.load_checkpoint(STORED_DIRECTORY / "adaptive-2.ckpt").save(tmp_path / "copy.ckpt")
    assert fw.load_checkpoint(tmp_path / "copy.ckpt").model.version == 1


def test_format_1_trajectory_replays_recorded_actions():
    recorded = fw.Trajectory.load(STORED_DIRECTORY / "trajectory-1.npz")
    replay = replay_trajectory(fw.classical(recorded.controller, recorded.scenario), recorded)
    torch.testing.assert_close(replay.actions, recorded.actions, atol=1e-4, rtol=0)


def test_format_2_trajectory_with_noise_replays_with_zero_guard_margin():
    recorded = fw.Trajectory.load(STORED_DIRECTORY / "noisy-navigation-2.npz")
    replay = replay_trajectory(fw.classical("direct", recorded.scenario), recorded)
    assert recorded.scenario.guard_margin == 0
    torch.testing.assert_close(replay.positions, recorded.positions, atol=1e-5, rtol=0)


def test_format_2_trajectory_with_four_rays_migrates_to_minimum_ray_count():
    assert fw.Trajectory.load(STORED_DIRECTORY / "four-rays-2.npz").scenario.rays == 8


@pytest.mark.parametrize(
    ("load_file", "name"),
    [(fw.load_checkpoint, "navigator-3.ckpt"), (fw.Trajectory.load, "trajectory-3.npz")],
)
def test_format_3_file_distinguishes_explicit_from_derived_settings(load_file, name):
    scenario = load_file(STORED_DIRECTORY / name).scenario.replace(safe_distance=0.2)
    assert (scenario.radius, scenario.sensing_range) == (0.5, 1.0)


def test_format_4_trajectory_replays_recorded_headings():
    recorded = fw.Trajectory.load(STORED_DIRECTORY / "trajectory-4.npz")
    replay = replay_trajectory(fw.classical("direct", recorded.scenario), recorded)
    assert recorded.headings.shape == (1, 8, 3)
    torch.testing.assert_close(replay.headings, recorded.headings, atol=1e-4, rtol=0)


def test_format_1_run_has_unchanged_task_fingerprint():
    """Resuming a run with a layout, and comparing it with new runs, both depend on this fingerprint."""
    record = json.loads((STORED_DIRECTORY / "run-1/run.json").read_text())
    assert fw.Plan.from_spec(record["plan"]).compute_fingerprints(None)["task"] == record["task"]
