"""Validation of the starts and goals in input files, with errors that name their rows."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flockwise.readers.layout import Points
from flockwise.readers.map_file import read_map
from flockwise.readers.movingai import read_movingai_scenario
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.navigation_map import NavigationMap, create_floor, load_map, merge_obstacles
from flockwise.scenarios.placement import create_obstacle_query
from flockwise.world.roadmap import Roadmap, build_roadmap

if TYPE_CHECKING:
    from flockwise.scenarios.navigation_episodes import NavigationEpisodes


def validate_file_points(scenario: "NavigationEpisodes") -> None:
    """Raise `FlockwiseError` for an invalid map, or for a start or goal that is impossible in it."""
    navigation_map = load_map(scenario)
    if scenario.layout and scenario.has_movingai_layout:
        _validate_movingai_map(scenario.layout, scenario.map, navigation_map)
    point_files = scenario.read_point_files()
    for field, points in point_files.items():
        if scenario.floor_height is not None:
            _validate_heights(scenario, field, points, scenario.floor_height)
        if navigation_map.grid:
            is_blocked = ~navigation_map.grid.contains_points(points.positions)
            reason = f"is in an occupied or unknown cell of map '{scenario.map}', or outside the map"
            _reject_points(scenario, field, points, is_blocked, reason)
        if navigation_map.obstacles:
            _validate_clearances(scenario, field, points, navigation_map)
    if scenario.routing and scenario.map and point_files:
        obstacles = merge_obstacles(navigation_map.obstacles, create_floor(scenario))
        positions = scenario.join_file_points()
        validate_routes(
            scenario, build_roadmap(obstacles, positions, scenario.safe_distance, scenario.route_margin)
        )


def validate_routes(scenario: "NavigationEpisodes", roadmap: Roadmap) -> None:
    """Raise `FlockwiseError` if `roadmap` has no route from a start in the input files, or to a goal."""
    agent = f"an agent of scenario.safe_distance={scenario.safe_distance:g}"
    if scenario.guard_margin:
        agent += f" and guard_margin={scenario.guard_margin:.3g}"
    # A point at which an agent fits has a node in its own cell or an adjacent one.
    max_distance = 2 * roadmap.cell_size * math.sqrt(scenario.dimensions) + scenario.guard_margin
    point_files = scenario.read_point_files()
    components = []
    for field, points in point_files.items():
        nodes = roadmap.find_nodes(points.positions)
        distances = np.linalg.norm(roadmap.points[nodes] - points.positions, axis=1)
        is_isolated = distances > max_distance + (scenario.arrival_distance if field == "goals" else 0)
        _reject_points(scenario, field, points, is_isolated, f"is in a space too narrow for {agent}")
        components.append(roadmap.components[nodes])
        if scenario.lifelong:
            reason = f"is not connected to {points.labels[0]} for {agent}, as scenario.lifelong requires"
            _reject_points(scenario, field, points, components[-1] != components[-1][0], reason)
    if len(components) == 2:
        reason = f"is unreachable from its start, for {agent}"
        _reject_points(scenario, "goals", point_files["goals"], components[0] != components[1], reason)


def _validate_movingai_map(layout: str, map_path: str | None, navigation_map: NavigationMap) -> None:
    content = read_movingai_scenario(layout)
    assert navigation_map.grid
    if (size := navigation_map.grid.is_free.shape) != content.map_size:
        raise FlockwiseError(
            f"layout '{layout}' is for the map '{content.map_name}' of {content.map_size[0]} × "
            f"{content.map_size[1]} cells, but map '{map_path}' has {size[0]} × {size[1]}"
        )


def _validate_heights(scenario: "NavigationEpisodes", field: str, points: Points, floor: float) -> None:
    heights = points.positions[:, 2]
    _reject_points(scenario, field, points, heights < floor, f"is below scenario.floor={floor:g}")
    if field == "goals" and scenario.guard:
        is_within_margin = heights + scenario.arrival_distance <= floor + scenario.guard_margin
        reason = (
            f"is unreachable, because scenario.guard_margin={scenario.guard_margin:.3g} keeps agents above "
            "the floor; raise it or scenario.arrival_distance"
        )
        _reject_points(scenario, field, points, is_within_margin, reason)


def _validate_clearances(
    scenario: "NavigationEpisodes", field: str, points: Points, navigation_map: NavigationMap
) -> None:
    """Reject a start in collision, and a goal in an obstacle or, with `routing`, too close to arrive at."""
    clearance = scenario.safe_distance / 2
    find_nearby = create_obstacle_query(navigation_map.obstacles, clearance)
    assert find_nearby
    nearby = find_nearby(points.positions)
    requirement = f"a start needs half of scenario.safe_distance={scenario.safe_distance:g}"
    if field == "goals":
        clearance = clearance - scenario.arrival_distance if scenario.routing else 0
        requirement = f"no agent can come within scenario.arrival_distance={scenario.arrival_distance:g}"
    is_invalid = (nearby.distances < clearance) | (nearby.distances == 0)
    if not is_invalid.any():
        return
    pair = int(is_invalid.nonzero()[0])
    obstacle = f"an obstacle of map '{scenario.map}'"
    if scenario.map and not navigation_map.grid:
        content = read_map(scenario.map, scenario.dimensions)
        row = [*content.box_labels, *content.sphere_labels][int(nearby.obstacles[pair])]
        obstacle = f"the obstacle of map '{scenario.map}', {row}"
    distance = float(nearby.distances[pair])
    reason = f"is {distance:.3g} m from {obstacle}; {requirement}" if distance else f"is inside {obstacle}"
    raise _create_point_error(scenario, field, points.labels[int(nearby.agents[pair])], reason)


def _reject_points(
    scenario: "NavigationEpisodes", field: str, points: Points, is_invalid: NDArray[np.bool_], reason: str
) -> None:
    """Raise `FlockwiseError` for the first of `points` at which `is_invalid` [agents] is true."""
    if is_invalid.any():
        raise _create_point_error(scenario, field, points.labels[int(is_invalid.argmax())], reason)


def _create_point_error(
    scenario: "NavigationEpisodes", field: str, label: str, reason: str
) -> FlockwiseError:
    if scenario.has_movingai_layout:
        point = "start" if field == "layout" else "goal"
        return FlockwiseError(f"layout '{scenario.layout}': the {point} in {label} {reason}")
    return FlockwiseError(f"{field} '{getattr(scenario, field)}': {label} {reason}")
