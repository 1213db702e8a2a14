"""The space in which navigation samples its starts, goals and obstacles."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.scenarios.free_space import FreeSpace
from flockwise.scenarios.navigation_map import NavigationMap
from flockwise.scenarios.placement import Floats, PointFilter, Region, create_clearance_filter
from flockwise.world.obstacles import compute_bounding_box

if TYPE_CHECKING:
    from flockwise.scenarios.navigation_episodes import NavigationEpisodes

# In safe distances.
SPACING = 2  # between sampled starts, between sampled goals, and from both to obstacles
LANE_SPACING = 1.1  # between cell centres; half of it is the clearance where points may lie in one lane


class SamplingSpace(NamedTuple):
    """A region, and the conditions on the points in it."""

    region: Region
    spacing: float
    """The distance, in metres, that separates two starts or two goals."""
    contains_points: PointFilter
    """Accepts the points in the part of the map that agents use, such as the interior of its walls."""
    is_clear: PointFilter
    """Accepts the points that have enough clearance from the obstacles."""


def create_sampling_space(scenario: "NavigationEpisodes", navigation_map: NavigationMap) -> SamplingSpace:
    """Return the space of `scenario` among the obstacles of `navigation_map`, which include any floor."""
    obstacles, grid = navigation_map
    spacing = SPACING * scenario.safe_distance
    lane_spacing = LANE_SPACING * scenario.safe_distance + 2 * scenario.guard_margin
    contains_points, is_enclosed = _select_free_space(scenario, navigation_map)
    if not grid or get_file_format(scenario.map) is FileFormat.YAML:
        is_clear = create_clearance_filter(
            obstacles, lane_spacing / 2 if scenario.routing or grid else spacing
        )
        return SamplingSpace(
            compute_region(scenario, obstacles, is_enclosed), spacing, contains_points, is_clear
        )
    region = Region(np.zeros(2), grid.cell_size * np.array(grid.is_free.shape), grid.cell_size)
    is_lane = grid.cell_size > lane_spacing
    is_clear = grid.contains_points if is_lane else create_clearance_filter(obstacles, lane_spacing / 2)
    return SamplingSpace(region, lane_spacing, contains_points, is_clear)


def compute_region(scenario: "NavigationEpisodes", obstacles: dict[str, Floats], is_enclosed: bool) -> Region:
    """Return the box in which `scenario` samples, given the `obstacles` of its map.

    An axis with a set `side` or `height` keeps that size, and starts at 0 unless it would miss the files.
    Any other axis covers the files: exactly in an enclosed map, and otherwise with at least the default size.
    The box does not extend below the `floor`.
    """
    dimensions = scenario.dimensions
    size = np.array([scenario.side, scenario.side, scenario.height or scenario.side][:dimensions])
    origin = np.zeros(dimensions)
    corners = np.vstack(
        [scenario.join_file_points(), *(compute_bounding_box(obstacles) if obstacles else [])]
    )
    if len(corners):
        low, high = corners.min(0), corners.max(0)
        has_side = "side" not in scenario.derived_fields
        is_set = np.array([has_side, has_side, has_side or scenario.height is not None][:dimensions])
        size = np.where(is_set, size, high - low if is_enclosed else np.maximum(size, high - low))
        overlaps_files = (low <= size) & (high >= 0)
        origin = np.where(is_set & overlaps_files, 0.0, _compute_origin(size, low, high))
    if scenario.floor_height is not None:
        origin[2] = max(origin[2], scenario.floor_height) if len(corners) else scenario.floor_height
    return Region(origin, size)


def _compute_origin(size: Floats, low: Floats, high: Floats) -> Floats:
    """Return the lower corner [d] of a box of `size` [d] that covers the extent from `low` to `high`.

    On each axis the box starts at 0 if it then covers the extent. Otherwise it is centred on the extent in
    x and y, and starts at its bottom in z.
    """
    corner = (low + high - size) / 2
    corner[2:] = low[2:]
    return np.where((low >= 0) & (high <= size), 0.0, corner)


def _select_free_space(
    scenario: "NavigationEpisodes", navigation_map: NavigationMap
) -> tuple[PointFilter, bool]:
    """Return `SamplingSpace.contains_points`, and whether walls enclose the points that it accepts.

    With `routing` it only separates the interior from the exterior, and the roadmap decides the rest.
    """
    obstacles, grid = navigation_map
    if grid and (scenario.routing or scenario.building):
        return grid.contains_points, True
    if not (scenario.map and scenario.samples_points):
        return _accept_all_points, False
    points = scenario.join_file_points()
    free_space = FreeSpace.from_obstacles(obstacles, points, scenario.safe_distance / 2)
    if free_space is None:
        return _accept_all_points, False
    selected = free_space.find_components(points) if len(points) else [free_space.find_largest(bool(grid))]
    is_enclosed = free_space.exterior not in selected
    if not scenario.routing:
        return lambda points: np.isin(free_space.find_components(points), selected), is_enclosed
    if is_enclosed:
        return lambda points: free_space.find_components(points) != free_space.exterior, True
    return _accept_all_points, False


def _accept_all_points(points: Floats) -> NDArray[np.bool_]:
    return np.ones(len(points), bool)
