"""Roadmaps and routes, against geometry that is computed independently."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flockwise as fw
from flockwise.world.roadmap import build_roadmap
from flockwise.world.routes import Routes
from tests.support.obstacle_maps import compute_clearances


def plan_route(arrays, start, goal):
    """Return the route [points, d] from `start`, and its cost, for a safe distance of 1."""
    starts, goals = (torch.tensor([[point]], dtype=torch.float64) for point in (start, goal))
    routes = Routes.from_goals(
        {name: torch.tensor(rows)[None] for name, rows in arrays.items()}, starts, goals, 1, 0
    )
    trees = torch.zeros(1, 1, dtype=torch.int64)
    points = routes.trace_points(starts, goals, trees, None)[0, 0].numpy()
    return np.vstack([start, points]), routes.measure_costs(starts, goals, trees).item()


def measure_length(points):
    return np.linalg.norm(np.diff(points, axis=0), axis=1).sum()


def create_room_with_door(width, shift, yaw):
    """Return the boxes of a closed room of side 8 with thin walls, centred on `shift`, with one door."""
    post = 4 - width / 2
    rows = [(0, 4, 8, 0.01), (0, -4, 8, 0.01), (-4, 0, 0.01, 8)]
    rows += [(4, sign * (4 - post / 2), 0.01, post) for sign in (-1, 1)]
    centres = [complex(x, y) * np.exp(1j * yaw) for x, y, *_ in rows]
    return np.array(
        [[centre.real + shift, centre.imag, *row[2:], yaw] for centre, row in zip(centres, rows, strict=True)]
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(shift=st.floats(0, 0.5), yaw=st.floats(0, math.pi), width=st.sampled_from([0.0, 0.85, 1.3, 2.0]))
def test_door_connects_rooms_only_if_the_agent_fits(shift, yaw, width):
    points = np.array([[shift, 0.0], [7.0, 7.0]])
    roadmap = build_roadmap({"boxes": create_room_with_door(width, shift, yaw)}, points, 1, 0)
    inside, outside = roadmap.components[roadmap.find_nodes(points)]
    assert (inside == outside) == (width > 1)


def test_margin_closes_a_door():
    points = np.array([[0.0, 0.0], [7.0, 7.0]])
    roadmap = build_roadmap({"boxes": create_room_with_door(1.4, 0, 0)}, points, 1, margin=0.3)
    assert len(set(roadmap.components[roadmap.find_nodes(points)])) == 2


def test_route_around_a_wall_is_clear_and_nearly_shortest():
    arrays = {"boxes": np.array([[0, 0, 0.2, 10, 0]])}
    points, cost = plan_route(arrays, (-8, 0), (8, 0))
    shortest = 2 * math.hypot(8, 5.5)
    assert points[-1].tolist() == [8, 0]
    assert compute_clearances(points, arrays).min() >= 0.5
    assert 0.99 * shortest < measure_length(points) < 1.12 * shortest
    assert cost == pytest.approx(measure_length(points), rel=0.05)


def test_route_passes_a_horizontal_shelf_in_3d():
    points, _ = plan_route({"boxes": np.array([[0, 0, 0, 6, 6, 0.1, 0]])}, (0, 0, -3), (0, 0, 3))
    assert np.abs(points[np.abs(points[:, 2]).argmin(), :2]).max() >= 3.3
    assert measure_length(points) < 1.25 * 2 * math.hypot(3.5, 3)


def test_oversized_map_is_refused():
    with pytest.raises(fw.FlockwiseError, match=r"5000 × 5000 m is too large.*routing=false"):
        build_roadmap({}, np.array([[0.0, 0.0], [5000.0, 5000.0]]), 0.35, 0)
