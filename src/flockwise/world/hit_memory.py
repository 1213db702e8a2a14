"""The guard's memory of range finder hits, for a thin obstacle that one ray hit and that is now between two.

It holds the nearest hit in each of `SECTOR_COUNT` directions, as offsets [2, SECTOR_COUNT, agents] that are
updated by dead reckoning. A zero offset is an empty entry. Stored offsets refer to the agent's position half
a sample time later, so that each step applies its own velocity twice: the trapezoidal rule.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.world.motion import dot_product, normalize_vectors, squared_norm

SECTOR_COUNT = 8
SECTOR_ROTATION = 0.1  # rad; keeps sector boundaries off the rays, where rounding would pick the sector
DECAY_RATE = 0.01  # of the top speed; a stored hit recedes at this speed, so that a stale one expires


@dataclass(frozen=True)
class HitMemory:
    """The update rules of the memory, which the caller stores."""

    sample_time: float
    top_speed: float
    obstacle_range: float

    def recall_hits(self, memory: Tensor, velocities: Tensor) -> Tensor:
        """Return the current offsets [2, SECTOR_COUNT, agents]. Empty entries are beyond `obstacle_range`."""
        offsets = memory - self.sample_time / 2 * velocities.T[:, None].detach()
        offsets = offsets + DECAY_RATE * self.top_speed * self.sample_time * normalize_vectors(offsets, 0)
        return offsets.where(squared_norm(memory, 0) > 0, self.obstacle_range)

    def store_hits(self, recalled: Tensor, hits: Detections, velocities: Tensor) -> Tensor:
        """Return the next memory: for each sector, the nearest of the `recalled` offsets and new `hits`."""
        offsets = hits.offsets.T.detach()[:, None]  # [2, 1, links]
        scores = self._compute_scores(offsets)  # [sectors, links]
        recalled_scores = self._compute_scores(recalled[:, None])  # [sectors, entries, agents]
        best_scores = torch.maximum(hits.largest(scores, dim=-1), recalled_scores.amax(1))
        weights = ((scores >= hits.own(best_scores, dim=-1)) & (scores > 0)).float()
        recalled_weights = ((recalled_scores >= best_scores[:, None]) & (recalled_scores > 0)).float()
        # Tied points are averaged.
        counts = hits.total(weights, dim=-1) + recalled_weights.sum(1)
        sums = torch.stack([hits.total(weights * axis, dim=-1) for axis in offsets])
        nearest = (sums + (recalled_weights * recalled[:, None]).sum(2)) / counts.clamp_min(1)
        return (nearest - self.sample_time / 2 * velocities.T[:, None].detach()).where(counts > 0, 0)

    def _compute_scores(self, offsets: Tensor) -> Tensor:
        """Return [sectors, ...] for `offsets` [2, 1, ...]: positive inside a sector, and higher if nearer."""
        indices = torch.arange(SECTOR_COUNT, dtype=offsets.dtype, device=offsets.device)
        angles = SECTOR_ROTATION + 2 * math.pi / SECTOR_COUNT * indices
        axes = torch.stack([angles.cos(), angles.sin()])
        axes = axes.view(2, SECTOR_COUNT, *[1] * (offsets.ndim - 2))
        distances = squared_norm(offsets, 0)[0].sqrt()
        is_inside = dot_product(axes, offsets)[0] >= math.cos(math.pi / SECTOR_COUNT) * distances
        return torch.relu(self.obstacle_range - distances) * is_inside.float()


def build_detections(recalled: Tensor) -> Detections:
    """Return the offsets [2, SECTOR_COUNT, agents] as `SECTOR_COUNT` links of each agent."""
    agent_count = recalled.shape[2]
    receivers = torch.arange(agent_count * SECTOR_COUNT, device=recalled.device) // SECTOR_COUNT
    return Detections(receivers, agent_count, recalled.transpose(1, 2).flatten(1).T)
