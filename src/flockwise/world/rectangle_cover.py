"""Covering of a grid's blocked cells with few rectangles, in time linear in the cells.

A rectangle is a row of cell indices: x start, x stop, y start and y stop.
"""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Rectangles = NDArray[np.int64]

MAX_RUN_COUNT = 500_000  # along either axis


def cover_cells(is_blocked: Mask) -> Rectangles:
    """Return rectangles [k, 4] whose union is exactly `is_blocked` [x, y].

    They overlap where walls meet, so that a straight wall is one rectangle.

    Raises:
        ValueError: If the blocked cells form more than `MAX_RUN_COUNT` runs.
    """
    candidates = np.vstack([_merge_runs(is_blocked), _merge_runs(is_blocked.T)[:, [2, 3, 0, 1]]])
    areas = (candidates[:, 1] - candidates[:, 0]) * (candidates[:, 3] - candidates[:, 2])
    is_covered_twice = is_blocked.copy()
    required = []
    for rectangle in candidates[areas.argsort(stable=True)].tolist():
        cells = is_covered_twice[_to_slices(rectangle)]
        if cells.all():
            cells[:] = False
        else:
            required.append(rectangle)
    return np.array(required, np.int64).reshape(-1, 4)


def cover_tiles(is_blocked: Mask, tile_size: int) -> Rectangles:
    """Return rectangles [k, 4] that contain `is_blocked` [x, y], and no more than its tiles need.

    A tile has `tile_size` × `tile_size` cells, and the grid's sides are multiples of that. The rectangles
    stay within the tiles that have a blocked cell, and are trimmed to the faces of straight walls.
    """
    if tile_size == 1:
        return cover_cells(is_blocked)
    width, height = np.array(is_blocked.shape) // tile_size
    rectangles = tile_size * cover_cells(is_blocked.reshape(width, tile_size, height, tile_size).any((1, 3)))
    cover_counts = np.zeros(is_blocked.shape, np.uint8)
    for rectangle in rectangles:
        cover_counts[_to_slices(rectangle)] += 1
    for rectangle in rectangles:
        cover_counts[_to_slices(rectangle)] -= 1
        _trim_rectangle(rectangle, is_blocked, cover_counts)
        cover_counts[_to_slices(rectangle)] += 1
    return rectangles


def _merge_runs(is_blocked: Mask) -> Rectangles:
    """Partition `is_blocked` into maximal runs along y, and merge equal runs that are adjacent in x."""
    padded = np.pad(is_blocked, ((0, 0), (1, 1)))
    is_boundary = padded[:, 1:] != padded[:, :-1]
    if np.count_nonzero(is_boundary) > 2 * MAX_RUN_COUNT:
        raise ValueError(f"it is too detailed, with more than {MAX_RUN_COUNT:,} runs of blocked cells")
    x, y = np.nonzero(is_boundary)
    runs = np.column_stack([x[::2], x[::2] + 1, y[::2], y[1::2]])
    runs = runs[np.lexsort((runs[:, 0], runs[:, 2], runs[:, 3]))]
    is_first = np.ones(len(runs), bool)
    is_first[1:] = (runs[1:, 0] != runs[:-1, 1]) | (runs[1:, 2:] != runs[:-1, 2:]).any(1)
    rectangles = runs[is_first]
    rectangles[:, 1] = runs[np.roll(is_first, -1), 1]
    return rectangles


def _trim_rectangle(rectangle: Rectangles, is_blocked: Mask, other_counts: NDArray[np.uint8]) -> None:
    """Remove, in place, the outer rows and columns that have a free cell and that no blocked cell needs.

    `other_counts` [x, y] is the number of other rectangles that contain each cell. The shorter side is
    trimmed first, so that a wall still extends into the corner at its end.
    """
    bounds = rectangle.reshape(2, 2)
    for axis in np.diff(bounds)[:, 0].argsort():
        cells = _to_slices(rectangle)
        is_required = (is_blocked[cells] & (other_counts[cells] == 0)).any(1 - axis)
        indices = np.flatnonzero(is_required | is_blocked[cells].all(1 - axis))
        bounds[axis] = bounds[axis, 0] + indices[[0, -1]] + (0, 1)


def _to_slices(rectangle: Rectangles | list[int]) -> tuple[slice, slice]:
    x_start, x_stop, y_start, y_stop = rectangle
    return slice(x_start, x_stop), slice(y_start, y_stop)
