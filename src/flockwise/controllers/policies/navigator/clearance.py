"""The free space around an agent, from the obstacle points that it senses.

It is the polyhedron that the planes through those points bound. Lengths are in agent diameters, and agents or
links are on the last axis.
"""

import math

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.world.motion import squared_norm

DIRECTION_COUNT = 16  # horizontal; 3-D adds up and down
MAX_LENGTH = 1.5
MIN_WALL_GAP = 0.02
LANE_WIDTH = 0.9  # a passage with less lateral free space has one lane
# An agent is confined if its mean free length, up to the first value, is below the second.
CONFINEMENT_RANGE = 0.8
CONFINEMENT_LENGTH = 0.5
TURN_PREFERENCE = 0.3  # the weight of a direction's free length, relative to that of its forward component


class ClearanceScan:
    """The free lengths around agents of the given `diameter` and obstacle clearance `radius`, in metres."""

    def __init__(self, obstacles: Detections, diameter: float, radius: float) -> None:
        offsets = obstacles.offsets.T.detach()
        distances = squared_norm(offsets, 0).sqrt().clamp_min(radius)
        gaps = ((distances - radius) / diameter).clamp_min(MIN_WALL_GAP)
        self._obstacles = obstacles
        self._scaled_normals = offsets / (distances * gaps)
        self.directions = _create_directions(offsets)
        """[d, k, 1]: unit vectors, after a first one that is zero."""
        self.lengths = self._measure_lengths(self.directions)
        """The free lengths [k, agents] along `directions`."""
        total_length = self.lengths[1:].clamp_max(CONFINEMENT_RANGE).sum(0, keepdim=True)
        self.is_confined = total_length < DIRECTION_COUNT * CONFINEMENT_LENGTH
        """[1, agents]: true in a narrow lane, including its bends, but not at a junction."""

    def is_in_lane(self, headings: Tensor) -> Tensor:
        """Return [1, agents]: whether no agent can pass one that travels along `headings` [d, agents]."""
        left = torch.cat([-headings[1:2], headings[:1], torch.zeros_like(headings[2:])])
        sides = self._obstacles.own(left, dim=-1)
        width = self._measure_lengths(torch.stack([sides, -sides], 1)).sum(0, keepdim=True)
        return self.is_confined | (width < LANE_WIDTH)

    def follow_lane(self, headings: Tensor) -> Tensor:
        """Return the free direction [d, agents] that best continues `headings` [d, agents]."""
        alignments = (self.directions * headings[:, None]).sum(0)
        is_moving = squared_norm(self.directions, 0)[0]
        return self.select_direction(self.lengths * (TURN_PREFERENCE * is_moving + alignments))

    def select_direction(self, scores: Tensor) -> Tensor:
        """Return each agent's direction [d, agents] with the highest of `scores` [k, agents]."""
        indices = torch.arange(scores.shape[0], device=scores.device)[:, None]
        return (self.directions * (indices == scores.argmax(0, keepdim=True)).float()).sum(1)

    def _measure_lengths(self, directions: Tensor) -> Tensor:
        """Return the free lengths [k, agents] along `directions` [d, k, 1 or links], up to `MAX_LENGTH`."""
        inverse_lengths = (directions * self._scaled_normals[:, None]).sum(0)
        return 1 / self._obstacles.largest(inverse_lengths, dim=-1).clamp_min(1 / MAX_LENGTH)


def _create_directions(like: Tensor) -> Tensor:
    """Return `ClearanceScan.directions`, with the dimensions, dtype and device of `like` [d, n]."""
    dimensions = like.shape[0]
    indices = torch.arange(DIRECTION_COUNT + 2 * dimensions - 3, dtype=like.dtype, device=like.device)
    angles = 2 * math.pi / DIRECTION_COUNT * indices
    is_horizontal = ((indices > 0) & (indices <= DIRECTION_COUNT)).float()
    vertical = (indices > DIRECTION_COUNT).float() * (2 * (indices - DIRECTION_COUNT) - 3)
    axes = [is_horizontal * angles.cos(), is_horizontal * angles.sin(), vertical]
    return torch.stack(axes[:dimensions])[..., None]
