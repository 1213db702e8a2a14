"""`flockwise simulate start=FILE` replays recorded and user-written trajectories."""

import numpy as np
import pytest

import flockwise as fw
from tests.support.paths import REPOSITORY_ROOT

FRAMES_SHAPE = (1, 6, 4, 2)


def test_replay_in_map_coordinates_is_exact(cli):
    layout = [f"scenario.layout={REPOSITORY_ROOT}/datasets/grid.csv"]
    cli("simulate scenario=collision controller=consensus out=recorded.npz", layout)
    cli("simulate controller=consensus start=recorded.npz out=replay.npz")
    replay = np.load("replay.npz")
    displacements = 0.1 * replay["velocities"] + 0.005 * replay["actions"]
    assert replay["positions"].min() > 4e5
    np.testing.assert_allclose(np.diff(replay["positions"], axis=1), displacements[:, :-1], atol=1e-6)
    np.testing.assert_array_equal(replay["actions"], np.load("recorded.npz")["actions"])


def test_replay_reproduces_recorded_faults(cli):
    faults = "scenario.link_loss=0.3 scenario.observation_noise=0.1 scenario.bias_drift=0.2"
    cli(
        f"simulate scenario=mobile controller=consensus seed=5 episode=3 episodes=2 {faults} out=recorded.npz"
    )
    cli("simulate controller=consensus start=recorded.npz out=replay.npz")
    np.testing.assert_array_equal(np.load("replay.npz")["actions"], np.load("recorded.npz")["actions"])


def test_custom_file_sets_sizes_first_frame_and_references(cli):
    positions = np.arange(8).reshape(1, 1, 4, 2)
    velocities, references = np.random.default_rng(0).normal(size=(2, *FRAMES_SHAPE))
    np.savez("custom.npz", positions=positions, velocities=velocities, references=references)
    cli("simulate controller=local start=custom.npz out=replay.npz")
    replay = np.load("replay.npz")
    np.testing.assert_allclose(replay["references"], references, rtol=1e-6)
    np.testing.assert_array_equal(replay["positions"][:, :1], positions)


def test_tracking_scenario_rejects_file_without_references(cli):
    np.savez("custom.npz", positions=np.zeros(FRAMES_SHAPE), velocities=np.zeros(FRAMES_SHAPE))
    with pytest.raises(fw.FlockwiseError, match="has no references"):
        cli("simulate scenario=mobile controller=local start=custom.npz out=replay.npz")
