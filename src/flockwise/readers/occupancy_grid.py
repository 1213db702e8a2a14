"""The content of a grid map, whatever its file format."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """Square cells that are free or blocked. Everything outside the grid is blocked."""

    is_free: NDArray[np.bool_]
    """[x, y]: cell (0, 0) is the lower left one."""
    cell_size: float
    """The side of a cell, in metres."""
    origin: tuple[float, float] = (0.0, 0.0)
    """The position of the grid's lower left corner, in metres."""
    yaw: float = 0.0
    """The grid's rotation about `origin`, in radians."""

    def __post_init__(self) -> None:
        if not self.is_free.any():
            raise ValueError("it has no free cell")

    def convert_to_metres(self, coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the positions [n, 2] of grid `coordinates` [n, 2], which are in cells."""
        return self.cell_size * coordinates @ self._rotation.T + self.origin

    def convert_to_cells(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the grid coordinates [n, 2], in cells, of `points` [n, 2]."""
        return (points - self.origin) @ self._rotation / self.cell_size

    def contains_points(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return the mask [n] of the `points` [n, 2] that are in a free cell."""
        cells = np.floor(self.convert_to_cells(points))
        clipped_cells = cells.clip(0, np.array(self.is_free.shape) - 1)
        return (cells == clipped_cells).all(1) & self.is_free[tuple(clipped_cells.astype(np.int64).T)]

    @property
    def _rotation(self) -> NDArray[np.float64]:
        cosine, sine = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[cosine, -sine], [sine, cosine]])
