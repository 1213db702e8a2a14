"""Claims: the path that each neighbour announces with its priority.

A claim is a polyline from the sender's position through two points. Its vertices are offsets from the
receiver, in agent diameters. Agents or links are on the last axis.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from flockwise.network.inbox import Inbox
from flockwise.world.motion import squared_norm

CHORD_LENGTH = 14.0
MIN_CHORD_LENGTH = 0.3  # a shorter claim, of an agent that stops, is extended less
EPSILON = 1e-6


class Claims(NamedTuple):
    """The claims on an inbox's links. A lost message has priority 0, which no agent yields to."""

    priorities: Tensor
    """[1, links]."""
    origins: Tensor
    """The senders' positions, [d, links]."""
    near_points: Tensor
    """The first vertex [d, links], about one diameter along the sender's path."""
    far_points: Tensor
    """The second vertex [d, links], about three diameters along it."""

    @classmethod
    def from_messages(cls, messages: Tensor, offsets: Tensor) -> Self:
        """Decode `messages` [1 + 2d, links] from the senders at `offsets` [d, links]."""
        priorities, near_points, far_points = messages.split([1, *[offsets.shape[0]] * 2])
        return cls(priorities, offsets, offsets + near_points, offsets + far_points)

    def measure_distances(self) -> Tensor:
        """Return [1, links]: the receiver's distance from each claim."""
        first = _measure_segment_distances(self.origins, self.near_points - self.origins)
        second = _measure_segment_distances(self.near_points, self.far_points - self.near_points)
        return torch.minimum(first, second)

    def measure_closest_approach(self, inbox: Inbox, paths: Tensor) -> Tensor:
        """Return [1, links]: the least distance while the receivers follow `paths` [2d, agents]."""
        near_points, far_points = inbox.own(paths, dim=-1).split(self.origins.shape[0])
        return self._replace(
            near_points=self.near_points - near_points,
            far_points=self.far_points - far_points,
        ).measure_distances()

    def measure_lateral_distances(self, points: Tensor) -> Tensor:
        """Return the distances [k, links] of `points` [d, k, links] from each claim's chord.

        The chord is extended, so that moving aside is better than staying ahead of the sender.
        """
        chords = self.far_points - self.origins
        chords = CHORD_LENGTH * chords / (squared_norm(chords, 0).sqrt() + MIN_CHORD_LENGTH)
        return _measure_segment_distances(self.origins[:, None] - points, chords[:, None])[0]


def _measure_segment_distances(starts: Tensor, vectors: Tensor) -> Tensor:
    """Return [1, ...]: the origin's distance from each segment from `starts` along `vectors` [d, ...]."""
    fractions = -(starts * vectors).sum(0, keepdim=True) / (squared_norm(vectors, 0) + EPSILON)
    return squared_norm(starts + fractions.clamp(0.0, 1.0) * vectors, 0).sqrt()
