"""The regions that a map's walls enclose. Unlike a roadmap, they exist for a map of any size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flockwise.scenarios.placement import Floats, create_obstacle_query
from flockwise.world.obstacles import compute_bounding_box

MAX_CELL_COUNT = 2**20
QUERY_CHUNK_SIZE = 2**16
ROUNDING_TOLERANCE = 1e-9  # cells


@dataclass(frozen=True)
class FreeSpace:
    """The connected components of a map's free space, on a grid over its bounding box."""

    origin: Floats
    """The grid's lower corner [d], in metres."""
    cell_size: Floats
    """The side lengths [d] of a cell, in metres."""
    labels: NDArray[np.int32]
    """The component of each cell, or of the nearest free cell, [x, y] or [x, y, z]."""
    cell_counts: NDArray[np.int64]
    """The number of free cells of each component."""
    exterior: int
    """The component of all that obstacles do not separate from the grid's boundary in x and y."""

    @classmethod
    def from_obstacles(cls, obstacles: Mapping[str, Floats], points: Floats, clearance: float) -> Self | None:
        """Return the components on a grid that covers `obstacles` and `points` [n, d].

        A cell is free if its centre is more than `clearance` metres from all `obstacles`. Returns None if
        no cell is free.
        """
        corners = np.vstack([points, *compute_bounding_box(obstacles)])
        low, high = corners.min(0), corners.max(0)
        shape = np.ceil((high - low) / clearance)
        while shape.prod() > MAX_CELL_COUNT:
            shape = np.ceil(shape * 0.9 - 0.5).clip(1)
        cell_size = (high - low) / shape
        is_free = np.ones(shape.astype(int), dtype=bool)
        # Half a cell suffices to separate two adjacent cells by a wall of any thickness.
        find_nearby = create_obstacle_query(obstacles, max(clearance, cell_size.max() / 2))
        assert find_nearby
        for first in range(0, is_free.size, QUERY_CHUNK_SIZE):
            indices = np.arange(first, min(first + QUERY_CHUNK_SIZE, is_free.size))
            centres = low + (np.column_stack(np.unravel_index(indices, is_free.shape)) + 0.5) * cell_size
            is_free.flat[indices[find_nearby(centres).agents.numpy()]] = False
        labels, component_count = ndimage.label(is_free)
        if not component_count:
            return None
        exterior_labels = np.union1d(labels[[0, -1]], labels[:, [0, -1]])
        labels[is_free & np.isin(labels, exterior_labels)] = exterior = component_count + 1
        # An occupied cell belongs to the component of the nearest free cell.
        labels = labels[
            tuple(ndimage.distance_transform_edt(~is_free, cell_size, False, return_indices=True))
        ]
        return cls(low, cell_size, labels, np.bincount(labels[is_free]), exterior)

    def find_components(self, points: Floats) -> NDArray[np.int32]:
        """Return the component [n] of each of `points` [n, d]. Points off the grid are exterior."""
        shape = np.array(self.labels.shape)
        cells = (points - self.origin) / self.cell_size
        labels = self.labels[tuple(np.floor(cells).clip(0, shape - 1).astype(np.int64).T)]
        return np.where(((cells >= 0) & (cells <= shape + ROUNDING_TOLERANCE)).all(1), labels, self.exterior)

    def find_largest(self, excludes_exterior: bool) -> int:
        """Return the component with the most free cells."""
        return int(self.cell_counts[: self.exterior if excludes_exterior else None].argmax())
