"""Trajectory files that a user writes with NumPy."""

from pathlib import Path

import numpy as np
import pytest
import torch

import flockwise as fw
from flockwise.checkpoints.trajectory_file import FORMAT_VERSION

FRAMES = np.zeros((1, 6, 4, 2))
GOALS = np.ones((1, 4, 2))


def load_arrays(**changes):
    """Save and load a trajectory with default positions and velocities. None in `changes` omits an array."""
    arrays = {"positions": FRAMES, "velocities": FRAMES} | changes
    np.savez("custom.npz", **{name: array for name, array in arrays.items() if array is not None})
    return fw.Trajectory.load("custom.npz")


@pytest.mark.parametrize(
    ("arrays", "expected_name"),
    [
        ({}, "flocking"),
        ({"references": FRAMES}, "mobile"),
        ({"goals": GOALS}, "navigation"),
        ({"references": FRAMES, "goals": GOALS}, "mobile"),
    ],
)
def test_scenario_is_inferred_from_array_names_and_shapes(arrays, expected_name):
    scenario = load_arrays(**arrays).scenario
    assert (scenario.name, scenario.steps, scenario.agents) == (expected_name, 6, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"velocities": None}, "no array named 'velocities'"),
        ({"positions": np.zeros((6, 4, 2))}, r"not \[episode, step, agent, 2 or 3\]"),
        ({"references": np.zeros((1, 6, 5, 2))}, "does not match"),
        ({"velocities": np.full_like(FRAMES, np.nan)}, "NaN"),
        ({"positions": np.full(FRAMES.shape, "a")}, "real numbers"),
        ({"positions": np.array([{}], dtype=object)}, "not a trajectory"),
        ({"cost": np.zeros(2)}, r"'cost' has shape \(2,\)"),
        ({"alive": np.ones((1, 6), dtype=bool)}, r"'alive' has shape \(1, 6\)"),
        ({"headings": np.zeros((1, 4))}, r"'headings' has shape \(1, 4\)"),
        ({"headings": np.full(FRAMES.shape[:3], np.inf)}, "'headings' contains NaN or a value beyond"),
        ({"yielding": np.zeros(FRAMES.shape, bool)}, r"not \[episode, step, agent\]"),
        ({"format_version": FORMAT_VERSION + 1}, "newer format"),
        ({"settings": "[1]"}, "settings"),
    ],
)
def test_load_rejects_invalid_arrays(changes, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        load_arrays(**changes)


def test_headings_and_yielding_survive_selection_and_saving():
    headings = np.linspace(-3, 3, 24).reshape(FRAMES.shape[:3])
    load_arrays(headings=headings, yielding=(headings > 0).astype(int))[[0]].save("saved.npz")
    trajectory = fw.Trajectory.load("saved.npz")
    torch.testing.assert_close(trajectory.headings, torch.tensor(headings).float())
    torch.testing.assert_close(trajectory.yielding, torch.tensor(headings > 0))


def test_headings_in_format_3_are_a_task_array():
    trajectory = load_arrays(format_version=3, headings=np.ones((1, 4)))
    assert trajectory.headings is None
    assert trajectory.task["headings"].shape == (1, 4)


def test_recorded_scenario_keeps_settings_derived_from_its_map():
    Path("map.csv").write_text("x,y,size_x,size_y\n1,1,0.5,0.5\n")
    trajectory = fw.simulate(fw.classical("direct", fw.Navigation(agents=2, steps=2, map="map.csv")))
    trajectory.save("saved.npz")
    for recorded in (trajectory, fw.Trajectory.load("saved.npz")):
        scenario = recorded.scenario.replace(link_loss=0.1)
        assert (scenario.map, scenario.routing, scenario.obstacles) == (None, True, 0)


def test_save_rejects_task_array_with_reserved_name():
    frames = torch.from_numpy(FRAMES)
    with pytest.raises(fw.FlockwiseError, match="'Cost' is a reserved name"):
        fw.Trajectory(frames, frames, task={"Cost": torch.zeros(1)}).save("custom.npz")
