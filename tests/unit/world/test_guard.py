"""The guard's speed limit, neighbour search and settings."""

import pytest
import torch

import flockwise as fw
from benchmarks.adversarial import RandomController
from flockwise.world import sensors
from flockwise.world.guard import Guard


@pytest.mark.parametrize("limit", ["norm", "axis"])
def test_stopping_distance_is_within_half_of_sensing_range(limit):
    scenario = fw.Mobile(
        agents=3, launch="rest", guard=True, sensing_range=9, initial_reference=30, limit=limit
    )
    speed = fw.simulate(fw.classical("local", scenario), 8).velocities.norm(dim=-1).max()
    assert speed > 2
    assert speed**2 / (2 * scenario.max_acceleration) < (9 - scenario.safe_distance) / 2


@pytest.mark.parametrize(
    "scenario",
    [
        fw.Mobile(agents=60, guard=True, initial_reference=6, steps=20),
        fw.Navigation(agents=12, steps=80, side=1.4, obstacles=2),
    ],
    ids=["mobile", "navigation"],
)
def test_range_limited_neighbour_search_gives_same_action_as_all_pairs(scenario):
    guard = Guard.from_settings(scenario)
    for step in fw.rollout(RandomController(scenario), scenario.sample(2)):
        state = step.state
        detections = sensors.detect_bodies(state, 1e6, is_sorted=False), sensors.get_obstacle_points(state)
        expected = guard(step.output, fw.Kinematics(state.velocities.flatten(0, 1)), *detections)
        torch.testing.assert_close(step.actions.flatten(0, 1), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("scenario_class", [fw.Static, fw.Flocking])
def test_guard_is_rejected_for_unsupported_scenario(scenario_class):
    with pytest.raises(fw.FlockwiseError, match="agents that move and observe their velocity"):
        scenario_class(guard=True)


def test_insufficient_sensing_range_is_rejected_with_its_minimum():
    with pytest.raises(fw.FlockwiseError, match=r"sensing_range=1.* 1\.04"):
        fw.Mobile(guard=True, sensing_range=1)


def test_sensing_range_is_derived_from_speed_unless_set():
    assert Guard.from_settings(fw.Mobile(guard=True, max_speed=4)).top_speed == pytest.approx(4)
    assert Guard.from_settings(fw.Mobile(guard=True).replace(initial_reference=12)).top_speed > 30
    assert fw.Mobile(guard=True, sensing_range=20).replace(initial_reference=12).sensing_range == 20
    assert Guard.from_settings(fw.Navigation().replace(max_speed=5)).top_speed == pytest.approx(5)
