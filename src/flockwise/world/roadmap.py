"""A graph over a map's free space, on which routes are planned.

It has one node for each cell of a regular grid in which an agent fits, and edges between adjacent cells.
Near an obstacle a node moves within its cell to the greatest clearance, so that a passage is found wherever
it lies on the grid.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from flockwise.ops.shortest_paths import find_shortest_paths
from flockwise.runtime.errors import FlockwiseError
from flockwise.world.obstacles import SHAPES, Obstacles, compute_bounding_box, get_row_widths

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]

# In safe distances.
CELL_SIZE = 0.5
MAX_CELL_SIZE = 1.5  # of a grid that `MAX_EDGE_COUNT` has coarsened
BORDER = 2.0  # around the obstacles and points
PREFERRED_GAP = 0.5  # between an agent and an obstacle; a smaller one raises the cost of an edge

CONTACT_PENALTY = 1.0  # the additional cost per metre where the gap is zero
MAX_EDGE_COUNT = 2**22
ALIGNMENT_CELL_COUNT = 16  # the grid's bounds are multiples of this, so that a map's episodes share one grid
QUERY_CHUNK_SIZE = 2**15
NO_NODE = -1


@dataclass(frozen=True, eq=False)
class Roadmap:
    """The nodes and edges of one map, for one agent size. `build_roadmap` creates it."""

    origin: Floats
    """The grid's lower corner [d], in metres."""
    cell_size: float
    cell_nodes: Indices
    """The node of each cell, or the nearest node if it has none, [x, y] or [x, y, z]."""
    points: Floats
    """The positions [nodes, d], in metres."""
    reverse_costs: csr_array
    """[nodes, nodes]: entry (i, j) is the cost of moving from node j to node i."""

    @cached_property
    def components(self) -> Indices:
        """The label [nodes] of each node's connected component."""
        return connected_components(self.reverse_costs, directed=False)[1]

    def find_nodes(self, points: Floats) -> Indices:
        """Return the nearest node [n] of each of `points` [n, d]."""
        cells = np.floor((points - self.origin) / self.cell_size).clip(0, np.array(self.cell_nodes.shape) - 1)
        return self.cell_nodes[tuple(cells.astype(np.int64).T)]

    def compute_tree(self, goal_node: int) -> tuple[Floats, Indices]:
        """Return each node's cost to `goal_node` and its successor, which is negative without a path."""
        graph = self.reverse_costs
        # Numba checks every signed index for a negative value.
        row_starts, targets = graph.indptr.view(np.uint32), graph.indices.view(np.uint32)
        return find_shortest_paths(row_starts, targets, graph.data, self._cost_range, int(goal_node))

    @cached_property
    def _cost_range(self) -> tuple[float, float]:
        costs = self.reverse_costs.data
        return float(costs.min(initial=self.cell_size)), float(costs.max(initial=self.cell_size))


def compute_cell_size(extent: Floats, safe_distance: float) -> float:
    """Return the side, in metres, of the cells of a roadmap over a box with the side lengths `extent` [d]."""
    dimensions = len(extent)
    volume = np.prod(extent + 2 * BORDER * safe_distance)
    max_cell_count = MAX_EDGE_COUNT / (3**dimensions - 1)
    return max(CELL_SIZE * safe_distance, float(volume / max_cell_count) ** (1 / dimensions))


def can_build_roadmap(extent: Floats, safe_distance: float) -> bool:
    """Return whether a box with the side lengths `extent` [d] is within the size limit of a roadmap."""
    return compute_cell_size(extent, safe_distance) <= MAX_CELL_SIZE * safe_distance


def build_roadmap(
    obstacles: Mapping[str, Floats], points: Floats, safe_distance: float, margin: float
) -> Roadmap:
    """Return the roadmap that covers one episode's `boxes` and `spheres`, and `points` [n, d].

    Its nodes and edges are at least `safe_distance / 2 + margin` metres from all `obstacles`. The most
    recent roadmaps are cached.

    Raises:
        FlockwiseError: If the map exceeds the size limit, or has no free space.
    """
    widths = get_row_widths(points.shape[1])
    arrays = {name: np.asarray(obstacles.get(name, []), float).reshape(-1, widths[name]) for name in SHAPES}
    corners = np.vstack([points, *compute_bounding_box(arrays)]) if any(map(len, arrays.values())) else points
    extent = np.ptp(corners, axis=0)
    if not can_build_roadmap(extent, safe_distance):
        raise FlockwiseError(
            f"a map of {' × '.join(f'{side:.4g}' for side in extent)} m is too large to plan routes for "
            f"scenario.safe_distance={safe_distance:g}; crop it, or set scenario.routing=false"
        )
    cell_size = compute_cell_size(extent, safe_distance)
    alignment = ALIGNMENT_CELL_COUNT if cell_size == CELL_SIZE * safe_distance else 1
    low = np.floor((corners.min(0) - BORDER * safe_distance) / (alignment * cell_size)) * alignment
    high = np.ceil((corners.max(0) + BORDER * safe_distance) / (alignment * cell_size)) * alignment
    return _build_cached_roadmap(
        tuple(rows.tobytes() for rows in arrays.values()),
        tuple(low * cell_size),
        tuple((high - low).astype(int)),
        cell_size,
        safe_distance,
        margin,
    )


@lru_cache(maxsize=2)
def _build_cached_roadmap(
    obstacle_bytes: tuple[bytes, ...],
    origin: tuple[float, ...],
    shape: tuple[int, ...],
    cell_size: float,
    safe_distance: float,
    margin: float,
) -> Roadmap:
    widths = get_row_widths(len(shape))
    arrays = {
        name: torch.tensor(np.frombuffer(content)).view(1, -1, widths[name])
        for name, content in zip(SHAPES, obstacle_bytes, strict=True)
        if content
    }
    query = _GapQuery(
        arrays, len(shape), safe_distance / 2 + margin, PREFERRED_GAP * safe_distance + cell_size
    )
    centres = np.array(origin) + (np.indices(shape).reshape(len(shape), -1).T + 0.5) * cell_size
    points, node_gaps = _maximize_gaps(centres, cell_size, query)
    is_free = node_gaps > 0
    if not is_free.any():
        raise FlockwiseError(f"the map has no space for an agent of scenario.safe_distance={safe_distance:g}")
    points, node_gaps = points[is_free], node_gaps[is_free]
    cell_nodes = np.where(is_free, is_free.cumsum() - 1, NO_NODE).astype(np.int32).reshape(shape)

    sources, targets = _list_adjacent_nodes(cell_nodes)
    vectors = points[targets] - points[sources]
    lengths = np.linalg.norm(vectors, axis=1)
    is_open = np.ones(len(lengths), bool)
    uncertain = np.flatnonzero(node_gaps[sources] + node_gaps[targets] < lengths)
    for fraction in np.linspace(0, 1, round(cell_size / (CELL_SIZE * safe_distance)) + 2)[1:-1]:
        is_open[uncertain] &= (
            query.measure_gaps(points[sources[uncertain]] + fraction * vectors[uncertain]) > 0
        )
    penalties = CONTACT_PENALTY * (1 - node_gaps / (PREFERRED_GAP * safe_distance)).clip(0)
    costs = (lengths * (1 + (penalties[sources] + penalties[targets]) / 2))[is_open]
    one_way = csr_array((costs, (sources[is_open], targets[is_open])), (len(points),) * 2)

    nearest_cells = ndimage.distance_transform_edt(
        cell_nodes < 0, return_distances=False, return_indices=True
    )
    return Roadmap(np.array(origin), cell_size, cell_nodes[tuple(nearest_cells)], points, one_way + one_way.T)


class _GapQuery:
    """The distance between the obstacles and an agent of the given `radius`, up to `max_gap`."""

    def __init__(
        self, arrays: Mapping[str, torch.Tensor], dimensions: int, radius: float, max_gap: float
    ) -> None:
        self.obstacles = Obstacles.from_arrays(arrays, dimensions, radius + max_gap, agents=0)
        self.radius = radius
        self.max_gap = max_gap

    def measure_gaps(self, points: Floats) -> Floats:
        """Return the gaps [n], in metres, at `points` [n, d]; negative where the agent does not fit."""
        gaps = np.full(len(points), self.max_gap)
        for start in range(0, len(points) if self.obstacles else 0, QUERY_CHUNK_SIZE):
            assert self.obstacles
            chunk = slice(start, start + QUERY_CHUNK_SIZE)
            _, clearances = self.obstacles.detect_points(torch.tensor(points[chunk])[None], 0, None)
            gaps[chunk] = np.minimum(clearances[0].numpy() - self.radius, self.max_gap)
        return gaps


def _maximize_gaps(centres: Floats, cell_size: float, query: _GapQuery) -> tuple[Floats, Floats]:
    """Return a point [cells, d] in each cell and its gap: the centre, or near an obstacle the best of 3^d."""
    dimensions = centres.shape[1]
    points, gaps = centres.copy(), query.measure_gaps(centres)
    is_near = (gaps < cell_size / 3) & (gaps > -cell_size / 3 * math.sqrt(dimensions))
    offsets = cell_size / 3 * np.array(list(itertools.product((0, -1, 1), repeat=dimensions)))
    candidates = centres[is_near, None] + offsets
    candidate_gaps = query.measure_gaps(candidates.reshape(-1, dimensions)).reshape(candidates.shape[:2])
    # Rounding makes equal gaps tie, and the first offset, which is the shortest, wins.
    best = np.arange(len(candidates)), np.round(candidate_gaps / cell_size, 3).argmax(1)
    points[is_near], gaps[is_near] = candidates[best], candidate_gaps[best]
    return points, gaps


def _list_adjacent_nodes(cell_nodes: Indices) -> tuple[Indices, Indices]:
    """Return the two nodes [pairs] of each pair of cells that share a face, edge or corner."""
    padded = np.pad(cell_nodes, 1, constant_values=NO_NODE)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3,) * cell_nodes.ndim)[cell_nodes >= 0]
    neighbors = windows.reshape(len(windows), -1)[:, : 3**cell_nodes.ndim // 2]
    sources, columns = np.nonzero(neighbors >= 0)
    return sources.astype(np.int32), neighbors[sources, columns]
