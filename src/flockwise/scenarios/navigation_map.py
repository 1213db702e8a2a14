"""The obstacles that a navigation scenario's `map`, `building` and `floor` define."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.readers.map_file import read_map
from flockwise.readers.movingai import read_movingai_map
from flockwise.readers.nav2 import read_nav2_map
from flockwise.readers.occupancy_grid import OccupancyGrid
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.buildings import generate_plan
from flockwise.scenarios.placement import Floats, create_clearance_filter
from flockwise.world.grid_obstacles import convert_grid_to_boxes
from flockwise.world.guard import ROUNDING_TOLERANCE
from flockwise.world.obstacles import UNBOUNDED_SIDE, get_row_widths

if TYPE_CHECKING:
    from flockwise.scenarios.navigation_episodes import NavigationEpisodes

FLOOR_THICKNESS = 1000.0  # m
CELLS_PER_BOX = 4  # a building has at most one box for this many cells, and `SPARE_BOX_COUNT` more
SPARE_BOX_COUNT = 8


class NavigationMap(NamedTuple):
    """The obstacles of an episode, except for those that `scenario.obstacles` adds."""

    obstacles: dict[str, Floats]
    """The `boxes` and `spheres`, or an empty dictionary."""
    grid: OccupancyGrid | None = None
    """The grid that the boxes cover, if there is one."""


def load_map(scenario: "NavigationEpisodes") -> NavigationMap:
    """Return the content of `scenario.map`, which is empty if that is not set.

    Raises:
        FlockwiseError: If the file is invalid or too large.
    """
    if not scenario.map:
        return NavigationMap({})
    match get_file_format(scenario.map):
        case FileFormat.CSV:
            return NavigationMap(read_map(scenario.map, scenario.dimensions).arrays)
        case FileFormat.YAML:
            grid = read_nav2_map(scenario.map)
        case FileFormat.MOVINGAI_MAP:
            grid = read_movingai_map(scenario.map, scenario.cell_size)
        case FileFormat.IMAGE:
            raise FlockwiseError(
                f"map '{scenario.map}' is an image, which has no scale; give the Nav2 YAML file that names it"
            )
        case _:
            raise FlockwiseError(f"map '{scenario.map}' holds starts and goals; give it as scenario.layout")
    try:
        return _convert_grid(grid, scenario.safe_distance, scenario.join_file_points().tobytes())
    except ValueError as error:
        raise FlockwiseError(f"map '{scenario.map}': {error}") from None


def generate_building(rng: np.random.Generator, scenario: "NavigationEpisodes") -> NavigationMap:
    """Return a random `scenario.building`, whose boxes are padded to `count_building_boxes` rows."""
    assert scenario.building
    while True:
        plan = generate_plan(rng, scenario.building, scenario.building_side)
        grid = OccupancyGrid(plan, scenario.cell_size)
        boxes = convert_grid_to_boxes(grid, scenario.safe_distance)
        if (padding_count := count_building_boxes(scenario) - len(boxes)) >= 0:
            padding = np.tile([*boxes[0, :2], 0, 0, 0], (padding_count, 1))
            return NavigationMap(_to_arrays(np.vstack([boxes, padding])), grid)


def count_building_boxes(scenario: "NavigationEpisodes") -> int:
    """Return the row count of a building's boxes, which is the same in every episode."""
    return scenario.building_side**2 // CELLS_PER_BOX + SPARE_BOX_COUNT


def create_floor(scenario: "NavigationEpisodes") -> dict[str, Floats]:
    """Return the obstacles for `scenario.floor`: an unbounded box, or none.

    Its top is half a safe distance below `floor`, so that an agent whose centre is at `floor` rests on it.
    The guard's own tolerance lies between them, which makes `floor` the lowest height that it allows.
    """
    if scenario.floor_height is None:
        return {}
    top = scenario.floor_height - (1 + ROUNDING_TOLERANCE) * scenario.safe_distance / 2
    box = [0, 0, top - FLOOR_THICKNESS / 2, UNBOUNDED_SIDE, UNBOUNDED_SIDE, FLOOR_THICKNESS, 0]
    return _to_arrays(np.array([box]))


def merge_obstacles(first: dict[str, Floats], second: dict[str, Floats]) -> dict[str, Floats]:
    """Return the rows of `first` followed by those of `second`. An array that gains no row is not copied."""
    shared_names = [name for name in first if len(second.get(name, ()))]
    return second | first | {name: np.concatenate([first[name], second[name]]) for name in shared_names}


@lru_cache(maxsize=2)
def _convert_grid(grid: OccupancyGrid, safe_distance: float, point_bytes: bytes) -> NavigationMap:
    """Return `grid` as boxes, which are exact around the starts and goals if any is too close to one."""
    points = np.frombuffer(point_bytes).reshape(-1, 2)
    obstacles = _to_arrays(convert_grid_to_boxes(grid, safe_distance))
    if not create_clearance_filter(obstacles, safe_distance / 2)(points).all():
        obstacles = _to_arrays(convert_grid_to_boxes(grid, safe_distance, points))
    return NavigationMap(obstacles, grid)


def _to_arrays(boxes: Floats) -> dict[str, Floats]:
    dimensions = boxes.shape[1] // 2
    return {"boxes": boxes, "spheres": np.empty((0, get_row_widths(dimensions)["spheres"]))}
