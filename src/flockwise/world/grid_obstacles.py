"""Conversion of an occupancy grid to boxes, which are convex as the guard's safety guarantee requires."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flockwise.readers.occupancy_grid import OccupancyGrid
from flockwise.world.rectangle_cover import cover_cells, cover_tiles

TOLERANCE = 0.2  # safe distances on each axis, by which a box may extend past a ragged or slanted edge


def convert_grid_to_boxes(
    grid: OccupancyGrid, safe_distance: float, exact_points: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return boxes [k, 5] that enclose the free cells of `grid`, and cover all blocked cells among them.

    Details below `TOLERANCE` are merged, so the number of boxes does not grow with the resolution. Within
    half a `safe_distance` of `exact_points` [n, 2], the boxes cover no free cell.

    Raises:
        ValueError: If the grid is too detailed.
    """
    (cells,) = ndimage.find_objects(grid.is_free.view(np.uint8))
    is_free = grid.is_free[cells]
    tile_size = min(math.floor(TOLERANCE * safe_distance / grid.cell_size) + 1, min(is_free.shape))
    padding = [(tile_size, tile_size + -side % tile_size) for side in is_free.shape]
    is_blocked = np.pad(~is_free, padding, constant_values=True)
    first_cell = np.array([axis.start - tile_size for axis in cells])
    if exact_points is None:
        rectangles = cover_tiles(is_blocked, tile_size)
    else:
        coordinates = grid.convert_to_cells(exact_points) - first_cell
        is_exact = _mark_tiles(is_blocked.shape, tile_size, coordinates, safe_distance / 2 / grid.cell_size)
        rectangles = np.vstack(
            [cover_tiles(is_blocked & ~is_exact, tile_size), cover_cells(is_blocked & is_exact)]
        )
    starts, stops = rectangles[:, ::2], rectangles[:, 1::2]
    centres = grid.convert_to_metres(first_cell + (starts + stops) / 2)
    return np.column_stack([centres, grid.cell_size * (stops - starts), np.full(len(centres), grid.yaw)])


def _mark_tiles(
    shape: tuple[int, ...], tile_size: int, coordinates: NDArray[np.float64], radius: float
) -> NDArray[np.bool_]:
    """Return the cells [x, y] of all tiles within `radius` cells of `coordinates` [n, 2]."""
    is_marked = np.zeros(np.array(shape) // tile_size, bool)
    tiles = (coordinates // tile_size).clip(0, np.array(is_marked.shape) - 1)
    is_marked[tuple(tiles.astype(np.int64).T)] = True
    is_marked = ndimage.maximum_filter(is_marked, 2 * math.ceil(radius / tile_size) + 1)
    return is_marked.repeat(tile_size, 0).repeat(tile_size, 1)
