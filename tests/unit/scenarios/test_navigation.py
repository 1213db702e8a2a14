"""Navigation's settings, replays and subclasses."""

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support.obstacle_maps import (
    write_table,
)
from tests.support.paths import REPOSITORY_ROOT


class MovingGoals(fw.Navigation):
    """The goals equal the starts, and move by the array `jumps` at step 30."""

    def draw(self, random):
        arrays = super().draw(random)
        return arrays | {"goals": arrays["positions"], "jumps": np.full((self.agents, 2), 0.5)}

    def advance_task(self, state):
        task = super().advance_task(state)
        return {**task, "goals": task["goals"] + (state.step == 30) * task["jumps"]}


@pytest.mark.parametrize("settings", [{"rays": 32, "dimensions": 3}, {"height": 2}], ids=str)
def test_setting_incompatible_with_dimensions_is_rejected(settings):
    with pytest.raises(fw.FlockwiseError, match=f"scenario.{next(iter(settings))}"):
        fw.Navigation(**settings)


@pytest.mark.parametrize(
    ("field", "header", "row", "expected"),
    [
        ("goals", "x,y,z", (1, 0, 1), 2),
        ("goals", "x,y", (1, 0), 2),
        ("map", "x,y,z,radius", (1, 0, 3, 0.5), 3),
        ("map", "x,y,z,radius", (1, 0, 1, 0.5), 2),
        ("map", "x,y,z,size_x,size_y", (1, 0, 0, 0.5, 0.5), 2),
    ],
)
def test_dimensions_are_derived_from_heights_of_all_files(tmp_path, field, header, row, expected):
    layout = write_table(tmp_path / "starts.csv", "x,y,z", (0, 0, 1))
    path = write_table(tmp_path / "other.csv", header, row)
    assert fw.Navigation(layout=layout, **{field: path}).dimensions == expected


def test_replace_derives_dimensions_and_agents_from_new_files():
    datasets = REPOSITORY_ROOT / "datasets"
    scenario = fw.Navigation().replace(map=str(datasets / "room.csv"))
    assert scenario.dimensions == 3
    files = {"layout": str(datasets / "room_starts.csv"), "goals": str(datasets / "room_goals.csv")}
    assert scenario.replace(**files).agents == 12


@pytest.mark.parametrize(("steps", "expected"), [(30, 1), (35, 0), (90, 1)])
def test_success_fraction_uses_current_goal(steps, expected):
    scenario = MovingGoals(agents=1, obstacles=0, steps=steps)
    assert fw.evaluate(fw.classical("direct", scenario), 2).figures()["success_fraction"] == expected


def test_subclass_arrays_are_recorded_and_required_for_replay():
    scenario = MovingGoals(agents=2, obstacles=0, steps=35)
    controller = fw.classical("direct", scenario)
    trajectory = fw.simulate(controller)
    assert fw.plot_swarm(trajectory).axes
    assert torch.equal(fw.simulate(controller, trajectory.start(scenario)).positions, trajectory.positions)
    incomplete = fw.Trajectory(
        trajectory.positions, trajectory.velocities, task={"goals": trajectory.task["goals"]}
    )
    with pytest.raises(fw.FlockwiseError, match="needs an array 'jumps'"):
        incomplete.start(scenario)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "needs an array 'goals'"),
        ({"goals": torch.zeros(1, 3, 2)}, r"not \[episode, 2, 2\]"),
        ({"goals": torch.full((1, 2, 2), torch.nan)}, "NaN"),
        ({"goals": torch.zeros(1, 2, 2), "boxes": torch.ones(1, 1, 4)}, r"not \[episode, k, 5\]"),
        ({"goals": torch.zeros(1, 2, 2), "spheres": -torch.ones(1, 1, 3)}, "not above 0"),
    ],
)
def test_replay_rejects_invalid_task_array(arrays, message):
    zeros = torch.zeros(1, 1, 2, 2)
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Trajectory(zeros, zeros, task=arrays).start(fw.Navigation(agents=2))
