"""Overrides in `flockwise simulate start=FILE`."""

import shutil

import numpy as np
import pytest

import flockwise as fw
from tests.support.command_line import parse_scenario
from tests.support.paths import STORED_DIRECTORY


def test_replay_inherits_dimensions_and_conditions_from_file(cli):
    conditions = "dimensions=3 latency=0.2 stagger=1 reboots=0.3 dropouts=0.3 launch=rest max_speed=1"
    overrides = [f"scenario.{condition}" for condition in conditions.split()]
    cli("simulate checkpoint=pretrained:collision scenario.steps=30 out=original.npz", overrides)
    cli("simulate checkpoint=pretrained:collision start=original.npz out=replay.npz")
    original, replay = np.load("original.npz"), np.load("replay.npz")
    np.testing.assert_allclose(replay["actions"], original["actions"], atol=1e-5)
    assert replay["actions"].shape == (1, 30, 100, 3) and replay["alive"][0, -1].sum() == 70


@pytest.mark.parametrize(
    "override",
    ["reference_bias=0", "density=1", "velocity_bias=3", "bias_drift=1", "reference_acceleration=0"],
)
def test_replay_rejects_sampling_setting(override):
    shutil.copy(STORED_DIRECTORY / "trajectory-1.npz", "start.npz")
    with pytest.raises(fw.FlockwiseError, match=f"{override} is unused, because start="):
        parse_scenario(f"scenario=mobile controller=consensus start=start.npz scenario.{override}")


@pytest.mark.parametrize(
    "override", ["scenario.energy_weight=3", "scenario.sample_time=0.2", "scenario.density=0.5", "seed=1"]
)
def test_accepted_override_changes_cost_of_replay(cli, override):
    trajectory = fw.simulate(fw.classical("consensus", fw.Collision(link_loss=0.5, steps=5)))
    trajectory.save("start.npz")
    cli(f"simulate controller=consensus start=start.npz {override} out=replay.npz")
    assert np.load("replay.npz")["cost"] != trajectory.cost.numpy()


def test_replay_accepts_recorded_value_and_rejects_other_agent_count():
    fw.simulate(fw.classical("consensus", fw.Mobile(agents=5, steps=2, reference_bias=2))).save("start.npz")
    overrides = "scenario=mobile controller=consensus start=start.npz scenario.reference_bias=2"
    assert parse_scenario(overrides).reference_bias == 2
    with pytest.raises(fw.FlockwiseError, match=r"agents=100 conflicts with start=start\.npz, .* agents=5"):
        parse_scenario(f"{overrides} scenario.agents=100")


def test_image_of_replay_reports_cost_of_first_episode(cli):
    cli("simulate controller=local scenario.agents=3 scenario.steps=2 episodes=3 out=start.npz")
    expected_cost = np.load("start.npz")["cost"][0]
    assert f"(cost {expected_cost:.4g})" in cli("simulate controller=local start=start.npz out=replay.png")


def test_misspelt_array_in_start_file_is_reported():
    frames = np.zeros((1, 2, 3, 2))
    np.savez("start.npz", positions=frames, velocities=frames, reference=frames)
    with pytest.raises(fw.FlockwiseError, match="'reference' but none named 'references'"):
        fw.Trajectory.load("start.npz")
