"""Box and sphere obstacles, and the sensor that detects them.

An episode's `boxes` are [k, 2d + 1]: centre, side lengths and yaw. Its `spheres` are [k, d + 1]: centre and
radius. Here both are *rounded boxes*: a sphere is a box of size zero, dilated by its radius.

A box whose sides are all zero is padding, and is never detected. A box whose horizontal sides are
`UNBOUNDED_SIDE` is a floor or a ceiling. Neither is in the spatial index or the bounding box.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flockwise.network.neighborhood import Detections
from flockwise.ops.capacity import Capacities, select_true
from flockwise.ops.grid import Grid
from flockwise.ops.scatter import gather
from flockwise.runtime.limits import MAX_COORDINATE
from flockwise.world.episodes import is_shared
from flockwise.world.motion import squared_norm

SHAPES = ("boxes", "spheres")
UNBOUNDED_SIDE = MAX_COORDINATE
ALL_EPISODES = -1  # the episode index of a shared obstacle
EPSILON = 1e-20
MIN_RAY_COMPONENT = 1e-9  # replaces a smaller component of a ray's direction


class ObstaclePairs(NamedTuple):
    """All pairs of an agent and an obstacle within `reach` of it, sorted by agent."""

    agents: Tensor
    """The node index, [pairs]."""
    obstacles: Tensor
    """The index [pairs] in `Obstacles`. For a single episode, the boxes precede the spheres."""
    offsets: Tensor
    """The offset [d, pairs] from the agent to the obstacle's nearest point; zero inside the obstacle."""
    distances: Tensor
    """The norms of `offsets`, [pairs]."""
    local_positions: Tensor
    """[d, pairs]: the agent's position in the obstacle's frame."""
    mask: Tensor | None
    """[pairs]: the valid pairs of a padded list."""


@dataclass(frozen=True)
class Obstacles:
    """The obstacles of a batch of episodes, with a grid index for constant-time queries per agent."""

    centres: Tensor
    """The centres [d, obstacles], in float64. Obstacles shared by all episodes are first, stored once."""
    shapes: Tensor
    """[d + 3, obstacles], float64: the half side lengths, the radius, and the cosine and sine of the yaw."""
    rows: Tensor
    """The index [obstacles] of each obstacle within its episode, boxes before spheres."""
    shared_count: int
    reach: float
    grid: Grid
    unbounded: Tensor | None
    """The indices of the shared unbounded boxes, which are candidates for every agent; None without any."""

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Tensor], dimensions: int, reach: float, agents: int
    ) -> Self | None:
        """Index the `boxes` and `spheres` [episodes, k, ...] of `arrays`; return None if there are none.

        `agents` is the number of agents in each episode.
        """
        shared = []
        separate = []
        masks = []
        for name, width in get_row_widths(dimensions).items():
            # A custom task's array may have the same name and a different shape.
            if name in arrays and (array := arrays[name]).shape[2:] == (width,):
                compared = array[:1] if is_shared(array) else array
                masks.append((compared == array[:1]).all(2).all(0))
                shared.append(_to_rounded_boxes(name, array[0, masks[-1]].double(), dimensions))
                separate.append(_to_rounded_boxes(name, array[:, ~masks[-1]].double(), dimensions))
        if not sum(map(len, masks)):
            return None
        mask = torch.cat(masks)
        episode_count = len(separate[0])
        indices = torch.arange(episode_count, device=mask.device)
        shared_rows, separate_rows = mask.nonzero()[:, 0], (~mask).nonzero()[:, 0]
        rows = torch.cat([shared_rows, separate_rows.repeat(episode_count)])
        episodes = torch.cat(
            [torch.full_like(shared_rows, ALL_EPISODES), indices.repeat_interleave(len(separate_rows))]
        )
        table = torch.cat([*shared, torch.cat(separate, 1).flatten(0, 1)]).T
        centres, half_sizes, radii, yaws = table.split([dimensions, dimensions, 1, 1])
        extents = _compute_half_extents(half_sizes, radii, yaws) + reach
        is_unbounded = _is_unbounded(half_sizes) & (episodes == ALL_EPISODES)
        indexed = (~(is_unbounded | _is_padding(half_sizes, radii))).nonzero()[:, 0]
        lows, highs = (centres - extents)[:, indexed], (centres + extents)[:, indexed]
        grid = Grid.from_boxes(lows, highs, episodes[indexed], reach, episode_count * agents)
        grid = replace(grid, regions=pad(indexed, (0, 1))[grid.regions])
        unbounded = is_unbounded.nonzero()[:, 0] if is_unbounded.any() else None
        shapes = torch.cat([half_sizes, radii, yaws.cos(), yaws.sin()])
        return cls(centres.contiguous(), shapes, rows, len(shared_rows), reach, grid, unbounded)

    def detect_points(
        self, positions: Tensor, ray_count: int, capacities: Capacities | None, headings: Tensor | None = None
    ) -> tuple[Detections, Tensor]:
        """Return the detections at `positions`, and the clearances [episodes, agents].

        There is one detection at the nearest point of each obstacle within `reach` or, if `ray_count` is
        positive, at each ray's first hit. The first ray points along the agent's entry of `headings`
        [episodes, agents], or else along x. A clearance beyond `reach` is infinite.
        """
        node_count = positions.shape[:2].numel()
        nearby = self.find_pairs(positions, capacities)
        distances = nearby.distances.detach()
        if nearby.mask is not None:
            distances = distances.where(nearby.mask, torch.inf)
        clearances = distances.new_full((node_count,), torch.inf).scatter_reduce(
            0, nearby.agents, distances, "amin"
        )
        if ray_count:
            points = self._cast_rays(nearby, ray_count, node_count, capacities, headings)
        else:
            points = Detections(nearby.agents, node_count, nearby.offsets.T, mask=nearby.mask)
        return points, clearances.view(positions.shape[:2])

    def find_pairs(self, positions: Tensor, capacities: Capacities | None = None) -> ObstaclePairs:
        """Return the obstacles within `reach` of `positions` [episodes, agents, d]."""
        agents, obstacles, is_candidate = self._find_candidates(positions.detach(), capacities)
        # float64 avoids cancellation: near a long wall, the offset from its centre far exceeds the distance.
        centre_offsets = gather(positions.flatten(0, 1).T, agents) - gather(self.centres, obstacles)
        half_sizes, radii, cosines, sines = self._gather_shapes(obstacles)
        local_positions = _rotate_about_z(centre_offsets, cosines, -sines)
        core_offsets = local_positions.clamp(-half_sizes, half_sizes) - local_positions
        core_distances = (squared_norm(core_offsets, 0) + EPSILON).sqrt()
        distances = torch.relu(core_distances - radii.clamp_min(2 * math.sqrt(EPSILON)))
        offsets = _rotate_about_z(core_offsets * (distances / core_distances), cosines, sines).float()
        pairs, mask = select_true(is_candidate & (distances[0] <= self.reach), capacities, "obstacle pairs")
        parts = agents, obstacles, offsets, distances[0].float(), local_positions
        return ObstaclePairs._make([*(gather(part, pairs) for part in parts), mask])

    def _find_candidates(self, positions: Tensor, capacities: Capacities | None) -> tuple[Tensor, ...]:
        """Return nodes, obstacles and whether they share a cell, [pairs] each, sorted by node and row."""
        indices = torch.arange(len(positions), device=positions.device)[:, None]
        groups = {"shared obstacles": torch.full_like(indices, ALL_EPISODES)} if self.shared_count else {}
        if self.shared_count < len(self.rows):
            groups["episodes' obstacles"] = indices
        candidates = [
            self.grid.find_candidates(
                self.grid.find_buckets(positions.movedim(-1, 0), episodes), capacities, name
            )
            for name, episodes in groups.items()
        ]
        if self.unbounded is not None:
            nodes = torch.arange(positions.shape[:2].numel(), device=positions.device)
            nodes = nodes.repeat(len(self.unbounded), 1)
            obstacles = self.unbounded[:, None].expand_as(nodes).flatten()
            candidates.append((nodes.flatten(), obstacles, torch.ones_like(obstacles, dtype=torch.bool)))
        if len(candidates) == 1:
            return candidates[0]
        agents, obstacles, mask = map(torch.cat, zip(*candidates, strict=True))
        order = (agents * len(self.rows) + self.rows[obstacles]).argsort()
        return agents[order], obstacles[order], mask[order]

    def _cast_rays(
        self,
        nearby: ObstaclePairs,
        ray_count: int,
        node_count: int,
        capacities: Capacities | None,
        headings: Tensor | None,
    ) -> Detections:
        """Return the first hit within `reach` of each of `ray_count` evenly spaced rays, in 2-D."""
        agents = nearby.agents
        angles = torch.arange(ray_count, dtype=torch.float64, device=agents.device) * (
            2 * math.pi / ray_count
        )
        directions = torch.stack([angles.cos(), angles.sin()])[:, None]
        if headings is not None:
            pair_headings = gather(headings.detach().double().flatten(), agents)[:, None]
            directions = _rotate_about_z(directions, pair_headings.cos(), pair_headings.sin())
        half_sizes, radii, cosines, sines = (
            part[..., None] for part in self._gather_shapes(nearby.obstacles)
        )
        local_directions = _rotate_about_z(directions, cosines, -sines)  # [2, pairs, rays]
        origins = nearby.local_positions[..., None]
        ranges = torch.where(
            radii[0] > 0,
            _intersect_circle(origins, local_directions, radii[0]),
            _intersect_box(origins, local_directions, half_sizes),
        )
        if nearby.mask is not None:
            ranges = ranges.where(nearby.mask[:, None], torch.inf)
        # The minimum over each agent's pairs goes to the row of its first pair.
        sorted_agents = agents if nearby.mask is None else agents.where(nearby.mask, node_count)
        rows = torch.searchsorted(sorted_agents, sorted_agents)[:, None].expand_as(ranges)
        ranges = torch.full_like(ranges, torch.inf).scatter_reduce(0, rows, ranges, "amin").flatten()
        hits, mask = select_true(ranges <= self.reach, capacities, "ray hits")
        direction_indices = hits % ray_count if headings is None else hits
        offsets = gather(ranges, hits).clamp_max(self.reach) * gather(
            directions.flatten(1), direction_indices
        )
        return Detections(gather(agents, hits // ray_count), node_count, offsets.float().T, mask=mask)

    def _gather_shapes(self, obstacles: Tensor) -> tuple[Tensor, ...]:
        return gather(self.shapes, obstacles).split([len(self.centres), 1, 1, 1])


def get_row_widths(dimensions: int) -> dict[str, int]:
    """Return the number of columns of each shape's array."""
    return {"boxes": 2 * dimensions + 1, "spheres": dimensions + 1}


def compute_bounding_box(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the corners [2, d] of one episode's bounded `boxes` and `spheres`, or [0, d] if it has none."""
    dimensions = arrays["spheres"].shape[1] - 1
    table = torch.cat([_to_rounded_boxes(name, torch.tensor(arrays[name]), dimensions) for name in SHAPES]).T
    centres, half_sizes, radii, yaws = table.split([dimensions, dimensions, 1, 1])
    extents = _compute_half_extents(half_sizes, radii, yaws)
    is_bounded = ~(_is_unbounded(half_sizes) | _is_padding(half_sizes, radii))
    if not is_bounded.any():
        return np.empty((0, dimensions))
    lows, highs = (centres - extents)[:, is_bounded], (centres + extents)[:, is_bounded]
    return torch.stack([lows.amin(1), highs.amax(1)]).numpy()


def _is_unbounded(half_sizes: Tensor) -> Tensor:
    return (2 * half_sizes[:2] >= UNBOUNDED_SIDE).all(0)


def _is_padding(half_sizes: Tensor, radii: Tensor) -> Tensor:
    return (half_sizes == 0).all(0) & (radii[0] == 0)


def _compute_half_extents(half_sizes: Tensor, radii: Tensor, yaws: Tensor) -> Tensor:
    """Return half the sides [d, obstacles] of each obstacle's axis-aligned bounding box."""
    horizontal = yaws.cos().abs() * half_sizes[:2] + yaws.sin().abs() * half_sizes[:2].flip(0)
    return torch.cat([horizontal, half_sizes[2:]]) + radii


def _to_rounded_boxes(name: str, rows: Tensor, dimensions: int) -> Tensor:
    """Return rounded boxes [..., k, 2d + 2]: centre, half side lengths, radius and yaw."""
    centres, sizes = rows[..., :dimensions], rows[..., dimensions:]
    zeros = torch.zeros_like(centres)
    if name == "spheres":
        return torch.cat([centres, zeros, sizes, zeros[..., :1]], -1)
    return torch.cat([centres, sizes[..., :-1] / 2, zeros[..., :1], sizes[..., -1:]], -1)


def _rotate_about_z(vectors: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Return `vectors` [d, ...] rotated about the z axis."""
    x, y = vectors[:1], vectors[1:2]
    horizontal = torch.cat([cosines * x - sines * y, sines * x + cosines * y])
    return horizontal if len(vectors) == 2 else torch.cat([horizontal, vectors[2:]])


def _intersect_box(origins: Tensor, directions: Tensor, half_sizes: Tensor) -> Tensor:
    """Return the distance along each ray to a box centred on the origin; infinite for a miss."""
    directions = directions.where(directions.abs() > MIN_RAY_COMPONENT, MIN_RAY_COMPONENT)
    midpoints = -origins / directions
    half_widths = half_sizes / directions.abs()
    entry_distances = (midpoints - half_widths).amax(0).clamp_min(0)
    exit_distances = (midpoints + half_widths).amin(0)
    return entry_distances.where(entry_distances <= exit_distances, torch.inf)


def _intersect_circle(origins: Tensor, directions: Tensor, radii: Tensor) -> Tensor:
    """Return the distance along each ray to a circle centred on the origin; infinite for a miss."""
    midpoints = -(origins * directions).sum(0)
    squared_half_chord = radii**2 + midpoints**2 - (origins * origins).sum(0)
    half_chord = squared_half_chord.clamp_min(EPSILON).sqrt()
    hits = (squared_half_chord >= 0) & (midpoints + half_chord >= 0)
    return (midpoints - half_chord).clamp_min(0).where(hits, torch.inf)
