"""Obstacle detections and clearances, compared with brute-force geometry."""

import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from scipy.spatial.distance import cdist

import flockwise as fw
from tests.support.obstacle_maps import (
    compute_box_corners,
    compute_clearances,
    get_task_arrays,
    write_table,
    write_two_agent_files,
)

OBSTACLE_RANGE = 0.4  # m, at the default settings


@pytest.mark.parametrize(
    "settings", [{}, {"dimensions": 3, "side": 1.5}, {"obstacle_size": 2, "side": 5}], ids=str
)
def test_sensor_detects_nearest_point_of_each_obstacle_in_range(settings):
    scenario = fw.Navigation(**settings)
    episodes = scenario.sample(3)
    detections = scenario.compute_observation(scenario.reset(episodes)).obstacles
    assert len(detections.receivers) > 10
    for node, position in enumerate(episodes.positions.flatten(0, 1).numpy()):
        arrays = get_task_arrays(episodes, node // scenario.agents)
        distances = compute_clearances(position[None], arrays)[0]
        offsets = detections.offsets[detections.receivers == node].numpy()
        expected = sorted(distances[distances < OBSTACLE_RANGE])
        assert sorted(np.linalg.norm(offsets, axis=1)) == pytest.approx(expected, abs=1e-4)
        if len(offsets):
            assert np.abs(compute_clearances(position + offsets, arrays)).min(1).max() < 3e-3


def test_ray_hits_match_ray_marching(tmp_path):
    map_path = write_two_agent_files(tmp_path)["map"]
    scenario = fw.Navigation(agents=60, side=2.5, obstacles=4, map=map_path, rays=32)
    episodes = scenario.sample(1)
    detections = scenario.compute_observation(scenario.reset(episodes)).obstacles
    angles = np.arange(32) * np.pi / 16
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    ray_offsets = np.linspace(0, OBSTACLE_RANGE, 801)[:, None, None] * directions
    matches = []
    for agent, position in enumerate(episodes.positions[0].numpy()):
        points = (position + ray_offsets).reshape(-1, 2)
        is_inside = np.linalg.norm(points - [1, 2], axis=1) < 0.3
        for box in get_task_arrays(episodes, 0)["boxes"]:
            is_inside |= Polygon(compute_box_corners(box)).contains_points(points)
        is_inside = is_inside.reshape(-1, 32)
        expected = ray_offsets[is_inside.argmax(0), np.arange(32)][is_inside.any(0)]
        if len(expected):
            actual = detections.offsets[detections.receivers == agent].numpy()
            matches += list(cdist(expected, actual).min(1) < 1e-3)
    assert len(matches) > 100
    # Ray marching misses an intersection that is shorter than its step size.
    assert np.mean(matches) > 0.99
    assert abs(len(detections.receivers) - len(matches)) <= 2


def test_inactive_agent_is_detected_as_obstacle():
    scenario = fw.Navigation(agents=20, side=1.5, obstacles=0, stagger=1)
    state = replace(scenario.reset(scenario.sample(1)), step=15)
    positions = state.positions[0].numpy()
    distances = cdist(positions, positions[~state.alive[0].numpy()]) - scenario.safe_distance / 2
    expected = distances[(distances > 0) & (distances < OBSTACLE_RANGE)]
    assert len(expected) > 10
    actual = scenario.compute_observation(state).obstacles.offsets.norm(dim=1).tolist()
    assert sorted(actual) == pytest.approx(sorted(expected), abs=1e-4)


def test_clearance_is_accurate_near_end_of_50_km_rotated_wall(tmp_path):
    tangent, normal = np.array([[math.cos(0.7), math.sin(0.7)], [-math.sin(0.7), math.cos(0.7)]])
    axis_points = (24_000 + 3.1 * np.arange(16))[:, None] * tangent
    scenario = fw.Navigation(
        map=write_table(tmp_path / "map.csv", "x,y,size_x,size_y,yaw", (0, 0, 50_000, 0.2, 0.7)),
        layout=write_table(tmp_path / "starts.csv", "x,y", *(axis_points + 0.3 * normal).tolist()),
        goals=write_table(tmp_path / "goals.csv", "x,y", *(axis_points - normal + tangent).tolist()),
        steps=100,
    )
    metrics = fw.evaluate(fw.classical("direct", scenario), 1).figures()
    assert metrics["collided_fraction"] == 0
    # The guard's projection buffer adds 2 mm to the guaranteed clearance of 50 mm.
    assert metrics["min_obstacle_clearance"] == pytest.approx(0.052, abs=1e-4)
