"""Rejection sampling of obstacles, starts and goals, in time linear in their number."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from flockwise.runtime.errors import FlockwiseError
from flockwise.world.obstacles import ObstaclePairs, Obstacles

Floats = NDArray[np.float64]
PointFilter = Callable[[Floats], NDArray[np.bool_]]
"""A function from points [n, d] to the mask [n] of the accepted ones."""

BOX_SIDES = (0.2, 1.0)  # times the obstacle size
SPHERE_RADII = (0.15, 0.3)
EXTRA_CANDIDATES = 16  # per iteration, to amortise its fixed cost
CANDIDATES_PER_POINT = 4  # sampled and filtered in one batch
MAX_ATTEMPTS_PER_POINT = 200


class Region(NamedTuple):
    """An axis-aligned box. `origin` and `size` are [d], in metres."""

    origin: Floats
    size: Floats
    cell_size: float | None = None
    """If set, the sampled points are the centres of cells with this side, in metres."""

    @property
    def corners(self) -> Floats:
        """The lower and the upper corner, [2, d]."""
        return np.stack([self.origin, self.origin + self.size])

    def contains_points(self, points: Floats) -> NDArray[np.bool_]:
        """Return the mask [n] of the `points` [n, d] that are in the box."""
        return ((points >= self.origin) & (points <= self.origin + self.size)).all(1)

    def sample_points(self, rng: np.random.Generator, count: int) -> Floats:
        """Return `count` uniformly distributed points, [count, d]."""
        offsets = rng.random((count, len(self.size))) * self.size
        if self.cell_size:
            offsets = (offsets // self.cell_size + 0.5) * self.cell_size
        return self.origin + offsets


def create_obstacle_query(
    obstacles: Mapping[str, Floats], radius: float
) -> Callable[[Floats], ObstaclePairs] | None:
    """Return a function from points [n, d] to the obstacles within `radius`; None without obstacles."""
    tensors = {name: torch.tensor(rows)[None] for name, rows in obstacles.items() if len(rows)}
    if not tensors:
        return None
    name, rows = next(iter(tensors.items()))
    dimensions = rows.shape[2] - 1 if name == "spheres" else rows.shape[2] // 2
    index = Obstacles.from_arrays(tensors, dimensions, radius, agents=0)
    assert index
    return lambda points: index.find_pairs(torch.tensor(points)[None])


def create_clearance_filter(obstacles: Mapping[str, Floats], clearance: float) -> PointFilter:
    """Return a filter that accepts the points that are more than `clearance` from all `obstacles`."""
    find_nearby = create_obstacle_query(obstacles, clearance)

    def is_clear(points: Floats) -> NDArray[np.bool_]:
        accepted = np.ones(len(points), dtype=bool)
        if find_nearby:
            accepted[find_nearby(points).agents.numpy()] = False
        return accepted

    return is_clear


def sample_obstacles(
    rng: np.random.Generator, count: int, region: Region, size: float, points: Floats, spacing: float
) -> dict[str, Floats]:
    """Return `count` boxes in 2-D or spheres in 3-D, each more than `spacing` from all `points` [n, d]."""
    name = "spheres" if len(region.size) == 3 else "boxes"

    def sample_rows(row_count: int) -> Floats:
        centres = region.sample_points(rng, row_count)
        if name == "spheres":
            return np.hstack([centres, size * rng.uniform(*SPHERE_RADII, (row_count, 1))])
        sides = size * rng.uniform(*BOX_SIDES, (row_count, 2))
        return np.hstack([centres, sides, rng.uniform(0, 2 * math.pi, (row_count, 1))])

    rows = sample_rows(count)
    unchecked = np.arange(count if len(points) else 0)
    for _ in range(MAX_ATTEMPTS_PER_POINT):
        if (find_nearby := create_obstacle_query({name: rows[unchecked]}, spacing)) is None:
            return {name: rows}
        unchecked = unchecked[find_nearby(points).obstacles.unique().numpy()]
        rows[unchecked] = sample_rows(len(unchecked))
    raise FlockwiseError(
        f"cannot sample scenario.obstacles={count} of scenario.obstacle_size={size:g} that are {spacing:g} m "
        "from all starts and goals; lower either setting, or raise scenario.side"
    )


def sample_separated_points(
    rng: np.random.Generator,
    count: int,
    region: Region,
    spacing: float,
    filters: Sequence[PointFilter] = (),
) -> Floats:
    """Return uniform points [count, d] that pass all `filters` and are more than `spacing` apart."""
    points = np.empty((0, len(region.size)))
    # No packing holds more points, so a larger count fails without sampling.
    is_feasible = count <= 2 * np.prod(region.size / spacing + 1)
    for pool in _iterate_candidates(rng, count, region, filters) if is_feasible else ():
        while len(pool):
            candidates, pool = np.split(pool, [max(count // 4, count - len(points)) + EXTRA_CANDIDATES])
            points = np.concatenate([points, _select_separated(candidates, points, spacing)])[:count]
            if len(points) == count:
                return points
    if region.cell_size:
        raise FlockwiseError(
            f"the connected free space has too few cells for scenario.agents={count} points {spacing:g} m "
            "apart; lower scenario.agents, or enlarge the map"
        )
    raise FlockwiseError(
        f"cannot sample scenario.agents={count} points {spacing:g} m from each other and from obstacles; "
        "lower scenario.agents, or raise scenario.side unless a map's walls bound the space"
    )


def sample_filtered_points(
    rng: np.random.Generator, count: int, region: Region, filters: Sequence[PointFilter]
) -> Floats:
    """Return independent uniform points [count, d] that pass all `filters`."""
    points = np.empty((0, len(region.size)))
    for candidates in _iterate_candidates(rng, count, region, filters):
        points = np.concatenate([points, candidates])
        if len(points) >= count:
            return points[:count]
    raise FlockwiseError(f"cannot sample {count} goals, because too little of the sampling region is free")


def _iterate_candidates(
    rng: np.random.Generator, count: int, region: Region, filters: Sequence[PointFilter]
) -> Iterator[Floats]:
    """Yield batches of points that pass all `filters`, until the attempts for `count` points are used up."""
    for _ in range(MAX_ATTEMPTS_PER_POINT // CANDIDATES_PER_POINT):
        candidates = region.sample_points(rng, CANDIDATES_PER_POINT * count + EXTRA_CANDIDATES)
        for is_accepted in filters:
            candidates = candidates[is_accepted(candidates)]
        yield candidates


def _select_separated(candidates: Floats, points: Floats, spacing: float) -> Floats:
    """Return the `candidates` farther than `spacing` from `points` and from earlier candidates."""
    if len(points):
        distances, _ = KDTree(points, balanced_tree=False).query(candidates, distance_upper_bound=spacing)
        candidates = candidates[np.isinf(distances)]
    pairs = KDTree(candidates, balanced_tree=False).query_pairs(spacing, output_type="ndarray")
    return np.delete(candidates, pairs[:, 1], 0)
